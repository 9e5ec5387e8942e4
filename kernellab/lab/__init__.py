"""What the notebooks call. Each name here is a promise to the copies that learners have edited."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernellab.lab.any_triton import tl, triton
    from kernellab.lab.checker.catalogue import check, exercise
    from kernellab.lab.figures.explorer import explore
    from kernellab.lab.figures.own_functions import explore_function
    from kernellab.lab.figures.timings import measure
    from kernellab.lab.lessons.attention.attention_plots import only, profile_jagged
    from kernellab.lab.lessons.attention.storage_editor import edit_storage
    from kernellab.lab.lessons.cat.launch_pictures import draw_launches
    from kernellab.lab.lessons.cat.memory_pictures import draw_copies, draw_memory
    from kernellab.lab.lessons.scan.error_plots import scan_errors
    from kernellab.lab.lessons.scan.prefix_pictures import shuffle_tiles
    from kernellab.lab.lessons.scan.timeline_pictures import scan_timelines
    from kernellab.lab.lessons.triangular.grid_limits import slide_batch
    from kernellab.lab.lessons.triangular.index_pictures import step_through
    from kernellab.lab.listing import source
    from kernellab.lab.prediction import predict
    from kernellab.lab.sweeps.sources import has_triton, triton_device
    from kernellab.lab.views.accesses import draw_accesses
    from kernellab.lab.views.compiler_view import compiled

__all__ = [
    "check",
    "compiled",
    "draw_accesses",
    "draw_copies",
    "draw_launches",
    "draw_memory",
    "edit_storage",
    "exercise",
    "explore",
    "explore_function",
    "has_triton",
    "measure",
    "only",
    "predict",
    "profile_jagged",
    "scan_errors",
    "scan_timelines",
    "shuffle_tiles",
    "slide_batch",
    "source",
    "step_through",
    "tl",
    "triton",
    "triton_device",
]

# Loaded on first use: the set-up check and the recorder must work without Matplotlib and Jupyter.
_MODULES = {
    "check": "checker.catalogue",
    "compiled": "views.compiler_view",
    "draw_accesses": "views.accesses",
    "draw_copies": "lessons.cat.memory_pictures",
    "draw_launches": "lessons.cat.launch_pictures",
    "draw_memory": "lessons.cat.memory_pictures",
    "edit_storage": "lessons.attention.storage_editor",
    "exercise": "checker.catalogue",
    "explore": "figures.explorer",
    "explore_function": "figures.own_functions",
    "has_triton": "sweeps.sources",
    "measure": "figures.timings",
    "only": "lessons.attention.attention_plots",
    "predict": "prediction",
    "scan_errors": "lessons.scan.error_plots",
    "scan_timelines": "lessons.scan.timeline_pictures",
    "shuffle_tiles": "lessons.scan.prefix_pictures",
    "profile_jagged": "lessons.attention.attention_plots",
    "slide_batch": "lessons.triangular.grid_limits",
    "source": "listing",
    "step_through": "lessons.triangular.index_pictures",
    "tl": "any_triton",
    "triton": "any_triton",
    "triton_device": "sweeps.sources",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
