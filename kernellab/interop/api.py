"""`kl.unpad`, `kl.record` and `kl.patch`. Their code loads on first use, to keep the import quick."""

from typing import TYPE_CHECKING, Any, TypeVar

from torch import nn

if TYPE_CHECKING:
    from kernellab.interop.patching import Patch
    from kernellab.interop.recording import Recording

_Model = TypeVar("_Model", bound=nn.Module)


def unpad(model: _Model) -> _Model:
    """Make a model skip its padded tokens, in place, and return it.

    It takes the same padded inputs and mask, and returns the same shapes, with zeros at the padded places.
    A call that needs its padding, such as generation with a cache, runs padded.

    Args:
        model: a Hugging Face encoder or decoder, an `nn.TransformerEncoder`, or a module that holds some.

    Raises:
        ValueError: with the reason, if the model cannot be served. It is then left as it was.
    """
    from kernellab.interop.unpadding import models

    if not isinstance(model, nn.Module):
        raise TypeError(f"unpad(): model must be an nn.Module, but got {type(model).__name__}")
    models.unpad(model)
    return model


def record(*operations: Any) -> "Recording":
    """Note torch's calls to our operations, in this thread, for the length of a `with` block.

    The calls still run on torch's kernels. Only layouts are kept: no data, and no tensor.

    Args:
        operations: names such as `"cumsum"`, or functions such as `torch.cumsum`. By default, all.
    """
    from kernellab.interop.recording import Recording

    return Recording(operations)


def patch(*operations: Any, only_faster: bool = False) -> "Patch":
    """Send torch's own calls to kernellab, in this thread, for the length of a `with` block.

    What kernellab does not support goes to torch. The block's value reports what went where, and why.

    Args:
        operations: names such as `"cumsum"`, or functions such as `torch.cumsum`. By default, all.
        only_faster: send only the calls whose layout and size say that we win, at no cost to other calls.
    """
    from kernellab.interop.patching import Patch
    from kernellab.interop.selecting import SelectivePatch

    if type(only_faster) is not bool:
        raise TypeError(f"patch(): only_faster must be a bool, but got {type(only_faster).__name__}")
    return SelectivePatch(operations) if only_faster else Patch(operations)
