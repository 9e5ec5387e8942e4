import itertools

import torch
from hypothesis import given
from hypothesis import strategies as st

from kernellab.runtime.cache import PlanCache
from kernellab.runtime.guards import Guard, Path
from kernellab.runtime.layout import Layout, dense_strides, merge_dims, suggests_channels_last
from kernellab.runtime.overlap import may_overlap_itself

DIMS = st.lists(st.tuples(st.integers(1, 4), st.integers(0, 12)), max_size=4)


def offsets(dims):
    """By brute force, with the first dim changing fastest."""
    positions = itertools.product(*(range(size) for size, _ in reversed(dims)))
    return [
        sum(at * stride for at, (_, stride) in zip(one, reversed(dims), strict=True)) for one in positions
    ]


@given(DIMS)
def test_span_density_and_overlap(dims):
    shape, strides = (tuple(dim[part] for dim in dims) for part in (0, 1))
    layout = Layout(shape, strides, torch.int16, torch.device("cpu"))
    visited = offsets(dims)
    assert layout.span == 2 * (max(visited) + 1)
    assert layout.is_dense == (sorted(visited) == list(range(len(visited))))
    assert may_overlap_itself(layout) == (len(set(visited)) < len(visited))


@given(DIMS)
def test_merging_keeps_the_order_of_addresses(dims):
    assert offsets(merge_dims(dims)) == offsets(dims)


def test_merging_needs_both_tensors_to_agree():
    assert merge_dims([(2, 1, 1), (1, 9, 9), (3, 2, 2), (5, 6, 7)]) == [(6, 1, 1), (5, 6, 7)]


@given(st.lists(st.integers(0, 3), min_size=4, max_size=5), st.booleans())
def test_new_strides_and_their_format_are_torchs(shape, last):
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    tensor = torch.empty(shape, memory_format=formats[len(shape)] if last else torch.contiguous_format)
    assert dense_strides(shape, last) == tensor.stride()
    if tensor.numel():
        suggested = suggests_channels_last(shape, tensor.stride())
        assert dense_strides(shape, suggested) == torch.cat([tensor]).stride()


def test_guards_stop_at_the_first_failure_and_explain_only_when_asked():
    calls = []

    def guard(name, verdict):
        return Guard(
            name, lambda _: calls.append(name) or verdict, lambda _: calls.append("why") or "because"
        )

    path = Path("path", (guard("first", True), guard("second", False), guard("third", True)))
    assert not path.admits(None)
    assert calls == ["first", "second"]
    assert path.refusal(None) == "second: because"


def test_the_plan_cache_is_bounded_by_entries_and_by_bytes():
    cache = PlanCache(most_entries=3, most_bytes=100_000)
    for key in range(5):
        cache.put(key, str(key), 1)
    assert [cache.get(key) for key in range(5)] == [None, None, "2", "3", "4"]
    cache.put("large", "kept", 1, table_bytes=90_000)
    assert (len(cache), cache.get("large")) == (1, "kept")
