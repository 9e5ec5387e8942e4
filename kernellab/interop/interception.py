"""The one `TorchFunctionMode` behind all the `record` and `patch` blocks that are open in a thread.

With a mode for each, an inner `patch` would hide its calls from an outer `record`, and every unrelated call
would pay once for each block.
"""

import inspect
import threading
from collections.abc import Callable, Sequence
from contextlib import ContextDecorator
from types import FrameType
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch.backends.cuda import flash_sdp_enabled, mem_efficient_sdp_enabled
from torch.overrides import TorchFunctionMode

from kernellab.interop.checkpoints import RECOMPUTED, called_through, checkpointers
from kernellab.interop.composites import COMPOSITES, MULTI_HEAD_ATTENTION, attention_options, run_body
from kernellab.interop.forms import Form, choose_operations, find_forms, with_our_names
from kernellab.interop.layouts import as_torch_lays_it_out
from kernellab.interop.wins import NO_TENSOR_CORES, lacks_tensor_cores
from kernellab.ops.attention.problem import SDPA
from kernellab.runtime.compat.torch_state import is_traced
from kernellab.runtime.report import Report
from kernellab.runtime.survey import PLAIN_TYPES

# What an operation raises, before it writes anything, for arguments that it does not take.
REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, ImportError)
NOTHING_SEEN = "Calls under torch.compile, in other threads or processes, and to kl.* itself are not seen."
_WEIGHTS_WANTED = "not reached: with need_weights=True, nn.MultiheadAttention multiplies the matrices itself"
_UNFUSED = (
    "nn.MultiheadAttention and nn.TransformerEncoderLayer may have a fused path for this inference, "
    "which torch turns off inside the block: time the whole model with and without it. "
    "Without that path, nn.TransformerEncoder leaves other values than zeros at padded positions."
)

_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_is_compiling = torch.compiler.is_dynamo_compiling
_thread = threading.local()
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Listener(Report, ContextDecorator):
    """A block, or a decorator, that is told of the calls to some operations. Used again, it adds up."""

    _redirects = False
    _lock = threading.Lock()  # One for all, so that a recording can be pickled.

    def __init__(self, caller: str, operations: Sequence[Any]) -> None:
        self._names = choose_operations(caller, operations)
        self._remarks: dict[str, None] = {}
        self.torch_calls = 0
        """Calls to torch of any kind, reads of a tensor's shape included. Each one costs time in a block."""

    def __call__(self, function: _Function) -> _Function:
        lazy = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
        if any(is_lazy(function) for is_lazy in lazy):
            raise TypeError(
                "the body of a generator or coroutine runs after the call, when the block has closed: "
                "put a `with` block around the code that runs it"
            )
        return super().__call__(function)

    def __enter__(self) -> Self:
        mode = getattr(_thread, "mode", None)
        resumed = mode is not None and mode.is_suspended()
        if mode is None or resumed:
            mode = _thread.mode = (mode or _Interceptor()).__enter__()
        frame = inspect.currentframe()
        mode.open.append(_Block(self, mode.calls, frame and frame.f_back, resumed))
        del frame  # It would hold itself, and with it the caller's tensors.
        mode.gather()
        return self

    def __exit__(self, *exception: object) -> None:
        mode = _thread.mode
        block = mode.open.pop(max(at for at, one in enumerate(mode.open) if one.listener is self))
        mode.gather()
        if self not in mode.listeners:
            self.torch_calls += mode.calls - block.calls_before
        if block.resumed:
            mode.__exit__(*exception)
        if not mode.open:
            _thread.mode = None
            mode.__exit__(*exception)

    def _before(self, form: Form, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Whatever `_after` needs to know of the arguments as they were before the call."""

    def _after(self, name: str, seen: Any, refusal: str) -> None:
        """A call has returned. `refusal` says why kernellab could not have it, if that is known."""


class _Block(NamedTuple):
    listener: Listener
    calls_before: int
    opened_in: FrameType | None
    resumed: bool


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def inside_block() -> bool:
    return getattr(_thread, "mode", None) is not None


class _Interceptor(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.open: list[_Block] = []
        self.listeners: list[Listener] = []
        self.calls = 0
        self._audiences: dict[str, tuple[list[Listener], list[Listener]]] = {}
        self._forms = find_forms()
        self._watched = {*self._forms, *COMPOSITES}

    def gather(self) -> None:
        self.listeners = list(dict.fromkeys(block.listener for block in self.open))
        self._audiences = {}

    def is_suspended(self) -> bool:
        """Torch takes a mode off while it runs a call that the mode passed on, such as a subclass's."""
        if _is_compiling():
            return False
        calls = self.calls
        torch.empty(0, device="meta")
        seen, self.calls = self.calls > calls, calls
        return not seen

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # The compiler traces this method, and makes kernels of its own for what it finds behind it.
        if not _is_compiling():
            self.calls += 1
            if func in self._watched:
                return self._intercept(func, types, args, kwargs or {})
        return func(*args, **kwargs) if kwargs else func(*args)

    def _intercept(self, func: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        form = self._forms.get(func)
        if form is None:
            return self._look_inside(func, types, args, kwargs)
        recorders, patches = self._audiences.get(form.name) or self._find_audience(form)
        if not (recorders or patches):
            return func(*args, **kwargs)
        refusal = form.missing or left_to_torch(form.name, types)
        our_kwargs = with_our_names(kwargs)
        seen = (
            [None if refusal else one._before(form, args, our_kwargs) for one in recorders]
            if recorders
            else ()
        )
        if patches and not refusal:
            innermost = next(block for block in reversed(self.open) if block.listener in patches)
            result, refusal = redirect(form, args, kwargs, patches, innermost.opened_in)
        if refusal or not patches:
            result = func(*args, **kwargs)  # If the call is simply wrong, the error is torch's own.
        for patch in patches:
            patch._after(form.name, None, refusal)
        for at, recorder in enumerate(recorders):
            recorder._after(form.name, seen[at], refusal)
        return result

    def _find_audience(self, form: Form) -> tuple[list[Listener], list[Listener]]:
        told = [listener for listener in self.listeners if form.operation.name in listener._names]
        audience = [one for one in told if not one._redirects], [one for one in told if one._redirects]
        self._audiences[form.name] = audience
        return audience

    def _look_inside(self, func: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        subclassed = [kind for kind in types if kind not in PLAIN_TYPES]
        if func is MULTI_HEAD_ATTENTION:
            wants_weights, is_inference = attention_options(args, kwargs)
            unreached = _WEIGHTS_WANTED if wants_weights else subclassed and _overridden_by(subclassed[0])
            for listener in self.listeners:
                if is_inference:
                    listener._remarks[_UNFUSED] = None
                if unreached and SDPA in listener._names:
                    listener._after(SDPA, None, unreached)
        if subclassed:
            return func(*args, **kwargs)
        with self:
            return run_body(func, args, kwargs)


def redirect(
    form: Form, args: Any, kwargs: dict[str, Any], patches: Sequence[Listener], opened_in: FrameType | None
) -> tuple[Any, str]:
    """Our function's result, or else why torch must have the call."""
    if (modules := checkpointers(form.name, args, kwargs)) and called_through(modules, opened_in):
        return None, RECOMPUTED
    try:
        result = form.operation.function(*args, **with_our_names(kwargs))
        if form.name == SDPA:
            result = as_torch_lays_it_out(result, args, kwargs)
    except REFUSALS as error:
        return None, first_line(error)
    if form.name == SDPA and lacks_tensor_cores(result):
        for patch in patches:
            patch._remarks[f"Attention was slow: {NO_TENSOR_CORES}."] = None
    return result, ""


def left_to_torch(name: str, types: Sequence[type]) -> str:
    """Why a call that our function might accept must go to torch all the same."""
    for kind in types:
        # Our functions judge a subclass with operations of its own, such as a jagged tensor, themselves.
        if (
            kind not in PLAIN_TYPES
            and getattr(kind, "__torch_dispatch__", _PLAIN_DISPATCH) is _PLAIN_DISPATCH
        ):
            return _overridden_by(kind)
    if is_traced():
        return "a tracer or a dispatch mode is watching, and expects torch's operators"
    if name == SDPA and not (flash_sdp_enabled() and mem_efficient_sdp_enabled()):
        return "the program chose among torch's attention kernels, as with sdpa_kernel()"
    return ""


def _overridden_by(kind: type) -> str:
    return f"{kind.__name__} has a __torch_function__ of its own"
