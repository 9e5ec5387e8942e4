"""The few calls that we make to CUDA's driver, whose interface is public and stable."""

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_void_p

INVALID_IMAGE, NO_BINARY_FOR_GPU, UNSUPPORTED_PTX_VERSION, NOT_READY = 200, 209, 222, 600
_RELAXED_CAPTURE = 2

_PROTOTYPES = {
    "cuCtxGetCurrent": (c_void_p,),
    "cuCtxSetCurrent": (c_void_p,),
    "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
    "cuDriverGetVersion": (c_void_p,),
    "cuEventCreate": (c_void_p, c_uint),
    "cuEventQuery": (c_void_p,),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventSynchronize": (c_void_p,),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuMemHostAlloc": (c_void_p, c_size_t, c_uint),
    "cuMemcpyHtoDAsync_v2": (c_void_p, c_void_p, c_size_t, c_void_p),
    "cuMemsetD8Async": (c_void_p, c_ubyte, c_size_t, c_void_p),
    "cuMemsetD32Async": (c_void_p, c_uint, c_size_t, c_void_p),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_char_p),
    "cuModuleLoadData": (c_void_p, c_char_p),
    "cuThreadExchangeStreamCaptureMode": (c_void_p,),
}


@functools.cache
def library() -> ctypes.CDLL:
    cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    for name, arguments in _PROTOTYPES.items():
        getattr(cuda, name).argtypes = arguments
    return cuda


def check(status: int) -> None:
    if status:
        text = c_char_p()
        library().cuGetErrorString(status, byref(text))
        raise RuntimeError(f"CUDA error {status}: {(text.value or b'unknown').decode()}")


def ensure_context(device: int) -> None:
    """Give this thread a context. Torch does so only once the thread has made a CUDA call of its own."""
    context = c_void_p()
    check(library().cuCtxGetCurrent(byref(context)))
    if not context:
        check(library().cuDevicePrimaryCtxRetain(byref(context), device))
        check(library().cuCtxSetCurrent(context))


@contextmanager
def despite_capture() -> Iterator[None]:
    """Allow set-up calls, such as allocations, that a graph capture would otherwise take for mistakes."""
    mode = c_int(_RELAXED_CAPTURE)
    check(library().cuThreadExchangeStreamCaptureMode(byref(mode)))
    try:
        yield
    finally:
        check(library().cuThreadExchangeStreamCaptureMode(byref(mode)))
