"""Getting a table of host data to the GPU without making the host wait.

The copy is queued from pinned memory, which must stay as it is until the copy has run. So a pinned buffer
is reused only once an event recorded behind its copy has passed, and never if a CUDA graph captured the
copy, as every replay reads it again.
"""

import functools
import threading
from collections import defaultdict, deque
from ctypes import byref, c_char, c_void_p
from typing import Any, NamedTuple

import torch

from kernellab.runtime.gpu import driver
from kernellab.runtime.torch_state import current_stream

_SMALLEST_BUFFER = 4 << 10
_SLAB = 2 << 20
_MOST_BYTES_IN_FLIGHT = 128 << 20
_EVENT_WITHOUT_TIMING = 2


class _Buffer(NamedTuple):
    address: int
    memory: memoryview
    copied: c_void_p


def upload(parts: tuple[Any, ...], device: torch.device) -> torch.Tensor:
    """The bytes of some flat arrays, end to end, in a tensor for kernels on the current stream."""
    if device.type == "cpu":
        return torch.frombuffer(bytearray(b"".join(parts)), dtype=torch.uint8)
    return _uploader(device).upload([memoryview(part).cast("B") for part in parts])


class _Uploader:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._in_flight: defaultdict[int, deque[_Buffer]] = defaultdict(deque)
        self._slab_address = 0
        self._slab_left = 0

    def upload(self, parts: list[memoryview]) -> torch.Tensor:
        cuda = driver.library()
        size = sum(map(len, parts))
        table = torch.empty(size, dtype=torch.uint8, device=self._device)
        driver.ensure_context(self._device.index)
        stream = current_stream(self._device.index)
        capturing = driver.is_capturing(stream)
        capacity = max(_SMALLEST_BUFFER, 1 << (size - 1).bit_length())
        with self._lock:
            buffer = self._new_buffer(capacity) if capturing else self._free_buffer(capacity)
            at = 0
            for part in parts:
                buffer.memory[at : at + len(part)] = part
                at += len(part)
            driver.check(cuda.cuMemcpyHtoDAsync_v2(table.data_ptr(), buffer.address, size, stream))
            if not capturing:
                driver.check(cuda.cuEventRecord(buffer.copied, stream))
                self._in_flight[capacity].append(buffer)
        return table

    def _free_buffer(self, capacity: int) -> _Buffer:
        queue = self._in_flight[capacity]
        if not queue:
            return self._new_buffer(capacity)
        status = driver.library().cuEventQuery(queue[0].copied)
        if status == driver.NOT_READY:
            if len(queue) < 4 or len(queue) * capacity < _MOST_BYTES_IN_FLIGHT:
                return self._new_buffer(capacity)
            # The host is far ahead of the GPU. Like a full launch queue, hold it back rather than grow.
            status = driver.library().cuEventSynchronize(queue[0].copied)
        driver.check(status)
        return queue.popleft()

    def _new_buffer(self, capacity: int) -> _Buffer:
        cuda = driver.library()
        event = c_void_p()
        with driver.despite_capture():
            # Pinning memory takes about a millisecond, so buffers are cut from larger slabs.
            if capacity > self._slab_left:
                slab = c_void_p()
                driver.check(cuda.cuMemHostAlloc(byref(slab), max(capacity, _SLAB), 0))
                self._slab_address, self._slab_left = slab.value or 0, max(capacity, _SLAB)
            driver.check(cuda.cuEventCreate(byref(event), _EVENT_WITHOUT_TIMING))
        self._slab_left -= capacity
        address = self._slab_address + self._slab_left
        return _Buffer(address, memoryview((c_char * capacity).from_address(address)).cast("B"), event)


@functools.cache
def _uploader(device: torch.device) -> _Uploader:
    return _Uploader(device)
