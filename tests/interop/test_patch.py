import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.overrides import TorchFunctionMode, has_torch_function
from torch.utils.checkpoint import checkpoint

import kernellab as kl
from kernellab.interop import patching
from kernellab.interop.forms import find_forms
from kernellab.ops import OPERATIONS
from kernellab.workloads import build

FORMS = {function: form for function, form in find_forms().items() if not form.missing}


def is_patched():
    return has_torch_function((torch.ones(1),))


class Watcher(TorchFunctionMode):
    """Stands outside a block, and so sees what the block hands on to torch."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("function", FORMS, ids=lambda function: function.__qualname__)
def test_every_form_goes_to_our_kernels(function, where):
    operation = FORMS[function].operation
    arguments = operation.example(torch.device(where))
    expected, (rtol, atol) = operation.reference(*arguments), operation.tolerance(*arguments)
    with Watcher() as watcher, kl.patch() as report:
        result = function(*arguments)
    torch.testing.assert_close(result, expected, rtol=rtol, atol=atol)
    assert report.to_kernellab == {operation.name: 1} and not report.to_torch
    assert function not in watcher.seen


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", sorted({form.name for form in FORMS.values()}))
def test_autocast_gives_torchs_dtypes_and_a_replay_does_too(name, where):
    operation = OPERATIONS[name]
    # Each operation's own example is float32, and scans only widen narrower types.
    narrow = torch.float32 if "attention" in name else torch.bfloat16
    arguments = [
        one.to(narrow) if torch.is_tensor(one) else one for one in operation.example(torch.device(where))
    ]
    with torch.autocast(where, torch.bfloat16):
        expected = operation.torch_function(*arguments)
        with kl.record() as calls, kl.patch() as report:
            result = operation.torch_function(*arguments)
    torch.testing.assert_close(result, expected, rtol=0.03, atol=0.03)
    (workload,) = calls
    args, kwargs = build(workload, where)
    replayed = operation.torch_function(*args, **kwargs)
    assert report.to_kernellab == {name: 1} and replayed[0].dtype == expected[0].dtype


def test_the_forms_cover_the_table_and_its_aliases():
    assert {torch.concat, torch.concatenate, torch.Tensor.tril, torch.Tensor.triu_} <= set(FORMS)
    assert {form.name for form in FORMS.values()} == {
        name for name, one in OPERATIONS.items() if one.torch_names
    }


def test_keywords_are_spelled_as_torch_allows():
    x, out = torch.arange(6.0).view(2, 3), torch.empty(0)
    with kl.patch() as report:
        joined = torch.concatenate(tensors=(x, x), axis=1, out=out)
        upper = torch.triu(x=x, diagonal=1)
    assert joined is out and torch.equal(out, x.repeat(1, 2)) and torch.equal(upper, x.triu(1))
    assert report.to_kernellab == {"cat": 1, "triu": 1}


@pytest.mark.parametrize("name", ["triu", torch.triu, torch.Tensor.triu, kl.triu])
def test_only_the_named_operations_are_patched(name):
    x = torch.ones(3, 3)
    with kl.patch(name) as report:
        torch.cat([x.triu(), x.tril().triu_()])
    assert report.to_kernellab == {"triu": 1, "triu_": 1} and not report.to_torch


@pytest.mark.parametrize("name", ["stack", torch.add, ["cat"], None])
def test_an_unknown_operation_is_refused(name):
    with pytest.raises(ValueError, match="must be one of cat, "):
        kl.patch(name)


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda x: x.to_sparse(), "sparse_coo"),
        (lambda x: x.as_subclass(Tagged), "Tagged has a __torch_function__"),
    ],
)
def test_what_we_do_not_support_goes_to_torch_with_the_reason(make, words):
    odd = make(torch.eye(2))
    with kl.patch() as report:
        result = torch.cat([odd, odd])
    assert type(result) is type(odd) and torch.equal(result.to_dense(), torch.eye(2).repeat(2, 1))
    (line,) = report.to_frame().itertuples()
    assert (line.op, line.went_to, line.calls) == ("cat", "torch", 1)
    assert words in line.reason and line.first_site.startswith(__name__) and words in repr(report)


def test_a_wrong_call_raises_torchs_own_error():
    with kl.patch() as report, pytest.raises(RuntimeError, match=r"^Sizes of tensors") as caught:
        torch.cat([torch.ones(2, 2), torch.ones(2, 3)])
    assert caught.value.__context__ is None and report.to_frame().empty


def test_reasons_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(patching, "_MOST_REASONS", 2)
    with kl.patch() as report:
        for number in range(5):
            torch.ones(2, 2).as_subclass(type(f"Kind{number}", (torch.Tensor,), {})).triu()
    assert list(report.to_frame().calls) == [1, 1, 3]


def test_blocks_nest_and_everything_is_restored_after_an_exception():
    x = torch.ones(2, 2)
    with kl.patch("cat") as outer:
        with pytest.raises(KeyError), kl.patch() as inner:
            torch.cat([x.triu(), x])
            raise KeyError
        torch.cat([x.triu(), x])
    assert (outer.to_kernellab, inner.to_kernellab) == ({"cat": 2}, {"cat": 1, "triu": 1})
    with pytest.raises(KeyboardInterrupt), outer, outer:
        torch.cat([x, x])
        raise KeyboardInterrupt
    assert outer.to_kernellab == {"cat": 3} and not is_patched()


def test_a_block_holds_for_its_own_thread_and_a_decorator_for_any():
    report, ready = kl.patch(), threading.Barrier(4)

    @report
    def work(_):
        ready.wait()
        return sum(torch.ones(2, 2).triu().sum() for _ in range(50))

    with ThreadPoolExecutor(4) as pool, kl.patch():
        assert not pool.submit(is_patched).result()
        assert list(pool.map(work, range(4))) == [150] * 4
    assert report.to_kernellab == {"triu": 200}


def tangle(x):
    return torch.cat([x.triu(), x.sin()]).square().sum()


def test_gradients_of_first_and_second_order_are_torchs():
    x = torch.rand(3, 3, dtype=torch.float64, requires_grad=True)

    def derivatives():
        (first,) = torch.autograd.grad(tangle(x), x, create_graph=True)
        return first, torch.autograd.grad(first.sum(), x), torch.func.grad(tangle)(x.detach())

    with kl.patch() as report:
        patched = derivatives()
    torch.testing.assert_close(patched, derivatives())
    assert report.to_kernellab == {"cat": 2, "triu": 2}


@pytest.mark.parametrize("redispatch", [True, False])
@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_is_recomputed_by_the_same_kernels(monkeypatch, reentrant, redispatch):
    if not redispatch:
        monkeypatch.delattr(torch.overrides, "redispatch_function", raising=False)
    x = torch.rand(3, 3, requires_grad=True)
    with kl.patch() as report:
        checkpoint(tangle, x, use_reentrant=reentrant).backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(tangle(x), x)[0])
    assert report.to_kernellab == {"cat": 2, "triu": 2}


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "logcumsumexp", "tril", "tril_"])
def test_a_checkpoint_can_be_recomputed_after_the_block(name):
    x = torch.rand(3, 3, requires_grad=True)

    def scanned(x):
        return tangle(getattr(x.sin(), name)(0)[0].expand(3, 3))

    with kl.patch() as report:
        loss = checkpoint(scanned, x, use_reentrant=False)
    torch.testing.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(scanned(x), x))
    assert (name in report.to_kernellab) == (name in ("cumsum", "tril", "tril_"))


def test_a_decorator_that_could_do_nothing_is_refused():
    def tokens():
        yield 1

    async def served():
        pass

    for function in (tokens, served):
        with pytest.raises(TypeError, match="put a `with` block around"):
            kl.patch()(function)
    with pytest.raises(ValueError, match=r"write @kl.record\(\)"):
        kl.record(tangle)


def test_compiled_code_is_left_to_the_compiler_and_compiled_once():
    graphs = []
    compiled = torch.compile(tangle, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    x = torch.rand(3, 3)
    for _ in range(2):
        with kl.patch():
            results = [compiled(x), compiled(x)]
    assert results == [tangle(x)] * 2
    assert len(graphs) == 1 and "kernellab" not in graphs[0].code


@pytest.mark.parametrize("block", [kl.patch, kl.record])
def test_an_empty_report_says_what_cannot_be_seen(block):
    with block() as report:
        kl.triu(torch.ones(2, 2))
    assert "kl.* itself are not seen" in repr(report)


def test_a_tracer_records_torchs_operators():
    from torch.fx.experimental.proxy_tensor import make_fx

    with kl.patch():
        graph = make_fx(tangle)(torch.rand(3, 3))
    assert "aten.cat" in graph.code and "kernellab" not in graph.code
