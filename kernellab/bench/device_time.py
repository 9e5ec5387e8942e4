"""The time that a call keeps the GPU busy, from a cold cache and without the host's share."""

import math
import statistics
import time
from collections.abc import Callable

import torch

_LEAST_FLUSH_BYTES = 256 * 2**20
# The driver queues about a thousand launches before it makes the host wait, and the call needs some of them.
_MOST_FLUSHES = 384
_MOST_SAMPLES = 15
_MOST_MISSES = 3
# Covers the recording of the events themselves.
_SPARE_SECONDS = 100e-6


class DeviceTimer:
    """Times calls on the current CUDA device and stream.

    An idle GPU would reach the first event at once and then wait for the host to launch, so the events would
    time the host. Each call is therefore queued behind cache flushes that outlast its host work.
    """

    def __init__(self, device: torch.device) -> None:
        cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size
        elements = max(_LEAST_FLUSH_BYTES, 4 * cache_bytes) // 4
        self._flush = torch.empty(elements, dtype=torch.int32, device=device).zero_
        self._start = torch.cuda.Event(enable_timing=True)
        self._end = torch.cuda.Event(enable_timing=True)
        self._flush_seconds = min(self._sample(self._flush, flushes=2)[0] for _ in range(2))

    def measure(self, call: Callable[[], object], host_seconds: float, budget: float) -> float | None:
        """Median seconds, or None if the host's share cannot be hidden: the call may synchronise."""
        flushes = math.ceil((1.5 * host_seconds + _SPARE_SECONDS) / self._flush_seconds)
        deadline = time.perf_counter() + budget
        samples: list[float] = []
        misses = 0
        while flushes <= _MOST_FLUSHES and misses < _MOST_MISSES and len(samples) < _MOST_SAMPLES:
            seconds, host_was_hidden = self._sample(call, flushes)
            if host_was_hidden:
                samples.append(seconds)
            else:
                misses += 1
                flushes *= 2
            if samples and time.perf_counter() > deadline:
                break
        return statistics.median(samples) if samples else None

    def _sample(self, call: Callable[[], object], flushes: int) -> tuple[float, bool]:
        for _ in range(flushes):
            self._flush()
        self._start.record()
        call()
        self._end.record()
        host_was_hidden = not self._start.query()
        self._end.synchronize()
        return self._start.elapsed_time(self._end) / 1e3, host_was_hidden
