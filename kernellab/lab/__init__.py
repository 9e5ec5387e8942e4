"""What the notebooks call. Each name here is a promise to the copies that learners have edited."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernellab.lab.any_triton import tl as tl
    from kernellab.lab.any_triton import triton as triton
    from kernellab.lab.checker.own_kernels import check_function as check_function
    from kernellab.lab.exercises.catalogue import check as check
    from kernellab.lab.exercises.catalogue import exercise as exercise
    from kernellab.lab.exercises.defining import define_exercise as define_exercise
    from kernellab.lab.exercises.progress import progress as progress
    from kernellab.lab.exercises.steps import draw_task as draw_task
    from kernellab.lab.figures.explorer import explore as explore
    from kernellab.lab.figures.own_functions import explore_function as explore_function
    from kernellab.lab.figures.recorded_tables import recorded_table as recorded_table
    from kernellab.lab.figures.timings import measure as measure
    from kernellab.lab.lessons.attention.attention_plots import only as only
    from kernellab.lab.lessons.attention.attention_plots import profile_jagged as profile_jagged
    from kernellab.lab.lessons.attention.ladder_plots import climb as climb
    from kernellab.lab.lessons.attention.schedules import slide_softmax as slide_softmax
    from kernellab.lab.lessons.attention.storage_editor import edit_storage as edit_storage
    from kernellab.lab.lessons.cat.launch_pictures import draw_launches as draw_launches
    from kernellab.lab.lessons.cat.memory_pictures import draw_copies as draw_copies
    from kernellab.lab.lessons.cat.memory_pictures import draw_memory as draw_memory
    from kernellab.lab.lessons.primer.gpu_pictures import draw_gpu as draw_gpu
    from kernellab.lab.lessons.primer.gpu_pictures import slide_stride as slide_stride
    from kernellab.lab.lessons.primer.gpu_pictures import slide_warps as slide_warps
    from kernellab.lab.lessons.scan.error_plots import scan_errors as scan_errors
    from kernellab.lab.lessons.scan.prefix_pictures import shuffle_tiles as shuffle_tiles
    from kernellab.lab.lessons.scan.timeline_pictures import scan_timelines as scan_timelines
    from kernellab.lab.lessons.triangular.grid_limits import slide_batch as slide_batch
    from kernellab.lab.lessons.triangular.index_pictures import step_through as step_through
    from kernellab.lab.listing import source as source
    from kernellab.lab.prediction import predict as predict
    from kernellab.lab.sweeps.sources import has_triton as has_triton
    from kernellab.lab.sweeps.sources import triton_device as triton_device
    from kernellab.lab.tracer.on_cpu import on_cpu as on_cpu
    from kernellab.lab.views.accesses import draw_accesses as draw_accesses
    from kernellab.lab.views.compiler_view import compiled as compiled

# Loaded on first use: the set-up check and the recorder must work without Matplotlib and Jupyter.
_MODULES = {
    "check": "exercises.catalogue",
    "check_function": "checker.own_kernels",
    "climb": "lessons.attention.ladder_plots",
    "compiled": "views.compiler_view",
    "define_exercise": "exercises.defining",
    "draw_accesses": "views.accesses",
    "draw_copies": "lessons.cat.memory_pictures",
    "draw_gpu": "lessons.primer.gpu_pictures",
    "draw_launches": "lessons.cat.launch_pictures",
    "draw_memory": "lessons.cat.memory_pictures",
    "draw_task": "exercises.steps",
    "edit_storage": "lessons.attention.storage_editor",
    "exercise": "exercises.catalogue",
    "explore": "figures.explorer",
    "explore_function": "figures.own_functions",
    "has_triton": "sweeps.sources",
    "measure": "figures.timings",
    "on_cpu": "tracer.on_cpu",
    "only": "lessons.attention.attention_plots",
    "predict": "prediction",
    "profile_jagged": "lessons.attention.attention_plots",
    "progress": "exercises.progress",
    "recorded_table": "figures.recorded_tables",
    "scan_errors": "lessons.scan.error_plots",
    "scan_timelines": "lessons.scan.timeline_pictures",
    "shuffle_tiles": "lessons.scan.prefix_pictures",
    "slide_batch": "lessons.triangular.grid_limits",
    "slide_softmax": "lessons.attention.schedules",
    "slide_stride": "lessons.primer.gpu_pictures",
    "slide_warps": "lessons.primer.gpu_pictures",
    "source": "listing",
    "step_through": "lessons.triangular.index_pictures",
    "tl": "any_triton",
    "triton": "any_triton",
    "triton_device": "sweeps.sources",
}

if not TYPE_CHECKING:  # A type checker would take every misspelt name for one of these.
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
