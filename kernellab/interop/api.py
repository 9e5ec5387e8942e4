"""`kl.record` and `kl.patch`. What is behind them loads on first use, to keep `import kernellab` quick."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernellab.interop.patching import Patch
    from kernellab.interop.recording import Recording


def record(*operations: Any) -> "Recording":
    """Note torch's calls to our operations, in this thread, for the length of a `with` block.

    The calls still run on torch's kernels. Only layouts are kept: no data, and no tensor.

    Args:
        operations: names such as `"cumsum"`, or functions such as `torch.cumsum`. By default, all.
    """
    from kernellab.interop.recording import Recording

    return Recording(operations)


def patch(*operations: Any) -> "Patch":
    """Send torch's own calls to kernellab, in this thread, for the length of a `with` block.

    What kernellab does not support goes to torch. The block's value reports what went where, and why.

    Args:
        operations: names such as `"cumsum"`, or functions such as `torch.cumsum`. By default, all.
    """
    from kernellab.interop.patching import Patch

    return Patch(operations)
