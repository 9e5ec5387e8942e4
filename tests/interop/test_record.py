import gc
import inspect
import pickle
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab.interop import recording
from kernellab.interop.forms import find_forms
from kernellab.runtime.layout import Layout
from kernellab.workloads import build, load


def replayed(calls):
    (workload,) = calls
    return build(workload)


def test_repeats_and_spellings_are_merged_and_sites_kept_apart():
    x = torch.ones(4, 6)
    with kl.record() as calls:
        line = inspect.currentframe().f_lineno
        for join, options in [
            (torch.cat, {"dim": 1}),
            (torch.concat, {"dim": 1}),
            (torch.concatenate, {"axis": 1}),
        ]:
            join([x.clone(), x.clone()], **options)
        x.T.tril(1)
        x.T.tril(diagonal=torch.tensor(1))
    first, second, third = calls.to_frame().itertuples()
    assert (first.op, first.calls, first.code) == ("cat", 3, "join([x.clone(), x.clone()], **options)")
    assert first.site.startswith(f"{__name__}:") and int(first.site.split(":")[1]) > line
    assert (second.shapes, second.strides, second.dtypes) == ([(6, 4)], [(1, 6)], ["float32"])
    assert second.site != third.site and second.arguments == third.arguments
    assert "5 calls from 3 sites" in repr(calls)


@pytest.mark.parametrize("function", find_forms(), ids=lambda function: function.__qualname__)
def test_every_form_is_noted(function):
    form = find_forms()[function]
    arguments = form.operation.example(torch.device("cpu"))
    with kl.record() as calls:
        function(*arguments)
    if form.missing:
        assert len(calls) == 0 and form.missing in calls.notes[0]
    else:
        call = replayed(calls)
        torch.testing.assert_close(
            form.operation.function(*call.args, **call.kwargs), function(*call.args, **call.kwargs)
        )


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.tuples(*[st.integers(0, 30)] * 2), st.integers(0, 50)), min_size=1, max_size=4),
    st.sampled_from([torch.uint8, torch.bfloat16, torch.complex64]),
    st.booleans(),
)
def test_a_replay_has_the_strides_alignments_and_distances_of_the_call(views, dtype, shared):
    buffer = torch.zeros(300, dtype=dtype)
    tensors = [(buffer if shared else buffer.clone()).as_strided((3, 4), *view).conj() for view in views]
    with kl.record() as calls:
        torch.cat(tensors, 1)
    (again,) = replayed(calls).args
    assert list(map(Layout.of, again)) == list(map(Layout.of, tensors))
    if shared:
        assert (
            len({ours.data_ptr() - theirs.data_ptr() for ours, theirs in zip(again, tensors, strict=True)})
            == 1
        )


def test_no_tensor_is_kept_alive():
    x = torch.ones(3, 3, requires_grad=True)
    with kl.record() as calls, kl.patch() as report:
        result = torch.cat([x, x.triu()])
        gone = [weakref.ref(x), weakref.ref(result)]
        gc.disable()
        del x, result
        alive = [reference() for reference in gone]
        gc.enable()
    assert alive == [None, None] and len(calls) == report.to_kernellab.total() == 2


def test_a_decorator_keeps_no_argument_alive():
    x = torch.ones(3, 3)
    gone = weakref.ref(x)
    gc.disable()
    kl.record()(torch.triu)(x)
    del x
    alive = gone()
    gc.enable()
    assert alive is None


def test_pythons_types_are_dtypes_and_a_recording_can_leave_its_process():
    with kl.record() as calls:
        torch.ones(3, dtype=torch.bool).cumsum(0, dtype=int)
    assert replayed(pickle.loads(pickle.dumps(calls))).kwargs["dtype"] == torch.int64


def test_gradients_are_replayed_where_they_were_tracked():
    x = torch.ones(3, 3, requires_grad=True)
    with kl.record() as calls:
        x.triu().tril_()
        with torch.no_grad():
            x.triu()
    assert [workload.backward for workload in calls] == [True, False, False]


def test_out_is_described_as_it_was_before_the_call():
    with kl.patch(), kl.record("cat") as calls:
        torch.cat([torch.ones(2, 2).triu()], out=torch.empty(0))
    assert replayed(calls).kwargs["out"].shape == (0,)


def test_the_file_loads_as_the_same_workloads_and_names_no_folder(tmp_path):
    with kl.record() as calls:
        torch.cat([torch.ones(2, 3).T, *torch.ones(5, 3, 2)])
    calls.save(tmp_path / "calls.json")
    assert load(tmp_path / "calls.json") == list(calls)
    assert "/" not in (tmp_path / "calls.json").read_text()


def test_what_cannot_be_replayed_is_counted_and_a_failed_call_is_not(monkeypatch):
    monkeypatch.setattr(recording, "_MOST_LAYOUTS", 1)
    jagged = torch.nested.nested_tensor([torch.ones(2, 2)], layout=torch.jagged)
    with kl.record() as calls:
        torch.cat([torch.eye(2).to_sparse()])
        torch.ones(2, 2, device="meta").triu()
        torch.cat([jagged], 2)
        for size in (2, 3, 2):
            torch.ones(size, size).triu()
        with pytest.raises(RuntimeError):
            torch.ones(3).triu()
    assert list(calls.to_frame().calls) == [2]
    for note, words in zip(
        calls.notes, ("sparse", "neither on the CPU", "nested", "at most 1 layouts"), strict=True
    ):
        assert words in note


def test_a_script_is_named_by_its_file_and_the_name_stays_text():
    with kl.record() as calls:
        exec(
            compile("torch.ones(2, 2).triu()", "/far/<b>$x$.py", "exec"),
            {"torch": torch, "__name__": "__main__"},
        )
    assert list(calls.to_frame().site) == ["<b>$x$.py:1"]
    assert "&lt;b&gt;$x$.py" in calls._repr_html_() and "mathjax_ignore" in calls._repr_html_()
