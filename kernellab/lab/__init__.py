"""What the notebooks call. Each name here is a promise to the copies that learners have edited."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernellab.lab.accesses import draw_accesses
    from kernellab.lab.any_triton import tl, triton
    from kernellab.lab.attention_plots import only, profile_jagged
    from kernellab.lab.checker.catalogue import check, exercise
    from kernellab.lab.compiler_view import compiled
    from kernellab.lab.error_plots import scan_errors
    from kernellab.lab.explorer import explore
    from kernellab.lab.grid_limits import slide_batch
    from kernellab.lab.index_pictures import step_through
    from kernellab.lab.launch_pictures import draw_launches
    from kernellab.lab.listing import source
    from kernellab.lab.memory_pictures import draw_copies, draw_memory
    from kernellab.lab.own_functions import explore_function
    from kernellab.lab.prediction import predict
    from kernellab.lab.prefix_pictures import shuffle_tiles
    from kernellab.lab.sources import has_triton, triton_device
    from kernellab.lab.storage_editor import edit_storage
    from kernellab.lab.timeline_pictures import scan_timelines
    from kernellab.lab.timings import measure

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
    "compiled": "compiler_view",
    "draw_accesses": "accesses",
    "draw_copies": "memory_pictures",
    "draw_launches": "launch_pictures",
    "draw_memory": "memory_pictures",
    "edit_storage": "storage_editor",
    "exercise": "checker.catalogue",
    "explore": "explorer",
    "explore_function": "own_functions",
    "has_triton": "sources",
    "measure": "timings",
    "only": "attention_plots",
    "predict": "prediction",
    "scan_errors": "error_plots",
    "scan_timelines": "timeline_pictures",
    "shuffle_tiles": "prefix_pictures",
    "profile_jagged": "attention_plots",
    "slide_batch": "grid_limits",
    "source": "listing",
    "step_through": "index_pictures",
    "tl": "any_triton",
    "triton": "any_triton",
    "triton_device": "sources",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
