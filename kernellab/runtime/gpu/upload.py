"""Getting a table of host data to the GPU without making the host wait.

A small table is copied from ordinary memory: up to 64 KiB, the driver puts the bytes into the stream's queue
and returns. On the GPU that takes 9 µs less than a copy from pinned memory, which changes engines.

A larger one needs pinned memory, which must stay as it is until the copy has run. Such tables are written one
after another into a slab that belongs to their stream. A full slab gets an event, and is reused only once
that has passed. Any table that a CUDA graph captures goes into a slab that is never reused, as every replay
reads it again.
"""

import functools
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from ctypes import byref, c_char, c_void_p
from typing import Any

import torch

from kernellab.runtime.compat.torch_state import allocator, current_stream
from kernellab.runtime.gpu import driver

_MOST_QUEUED_BYTES = 64_000
_SLAB_BYTES = 2 << 20
_MOST_BYTES_IN_FLIGHT = 128 << 20
_TABLE_ALIGNMENT = 128
_EVENT_WITHOUT_TIMING = 2
_CAPTURED = -1


def upload(parts: tuple[Any, ...], device: torch.device) -> torch.Tensor:
    """Bytes or flat arrays, end to end, in a tensor for kernels on the current device and stream."""
    return _uploader(device)(b"".join(parts))


class _Slab:
    def __init__(self, size: int) -> None:
        address, self.copied = c_void_p(), c_void_p()
        with driver.despite_capture():
            driver.check(driver.library().cuMemHostAlloc(byref(address), size, 0))
            driver.check(driver.library().cuEventCreate(byref(self.copied), _EVENT_WITHOUT_TIMING))
        self.address = address.value or 0
        self.memory = memoryview((c_char * size).from_address(self.address)).cast("B")
        self.size = size
        self.used = 0


class _Uploader:
    def __init__(self, device: torch.device) -> None:
        self._index = device.index
        self._allocator = functools.lru_cache(256)(lambda size: allocator((size,), (1,), torch.uint8, device))
        self._copy = driver.library().cuMemcpyHtoDAsync_v2
        self._lock = threading.RLock()
        self._open: dict[int, _Slab] = {}
        self._full: defaultdict[int, deque[_Slab]] = defaultdict(deque)

    def upload(self, content: bytes) -> torch.Tensor:
        size = len(content)
        table = self._allocator(size)()
        stream = current_stream(self._index)
        # The default stream cannot be captured.
        owner = _CAPTURED if stream and torch.cuda.is_current_stream_capturing() else stream
        if size <= _MOST_QUEUED_BYTES and owner != _CAPTURED:
            self._queue_copy(table.data_ptr(), content, size, stream)
            return table
        with self._lock:
            slab = self._open.get(owner)
            if slab is None or slab.used + size > slab.size:
                slab = self._replace_slab(owner, size)
            start = slab.used
            slab.used += size + -size % _TABLE_ALIGNMENT
            slab.memory[start : start + size] = content
            self._queue_copy(table.data_ptr(), slab.address + start, size, stream)
        return table

    def _queue_copy(self, target: int, source: int | bytes, size: int, stream: int) -> None:
        if self._copy(target, source, size, stream):
            driver.ensure_context(self._index)
            driver.check(self._copy(target, source, size, stream))

    def _replace_slab(self, owner: int, size: int) -> _Slab:
        driver.ensure_context(self._index)
        full = self._open.pop(owner, None)
        if full is not None and owner != _CAPTURED:
            driver.check(driver.library().cuEventRecord(full.copied, owner))
            self._full[full.size].append(full)
        size = max(_SLAB_BYTES, 1 << (size - 1).bit_length())
        slab = self._open[owner] = (owner != _CAPTURED and self._reuse_slab(size)) or _Slab(size)
        slab.used = 0
        return slab

    def _reuse_slab(self, size: int) -> _Slab | None:
        queue = self._full[size]
        if not queue:
            return None
        with driver.despite_capture():
            status = driver.library().cuEventQuery(queue[0].copied)
            if status == driver.NOT_READY:
                if len(queue) < 4 or len(queue) * size < _MOST_BYTES_IN_FLIGHT:
                    return None
                # The host is far ahead of the GPU. Like a full launch queue, hold it back rather than grow.
                status = driver.library().cuEventSynchronize(queue[0].copied)
        driver.check(status)
        return queue.popleft()


@functools.cache
def _uploader(device: torch.device) -> Callable[[bytes], torch.Tensor]:
    if device.type == "cpu":
        return lambda content: torch.frombuffer(bytearray(content), dtype=torch.uint8)
    return _Uploader(device).upload
