"""`kl.patch(only_faster=True)` takes the calls that we win, and leaves all else as it was."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

import kernellab as kl
from kernellab.interop import interception, wins
from tests.stress.children import in_child

ATTENTION = "scaled_dot_product_attention"
on_each_device = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def choices(where="cpu"):
    """What a router scans."""
    return functional.one_hot(torch.arange(8192, device=where) % 64)


def functions():
    return torch.cat, torch.cumsum, functional.scaled_dot_product_attention, vars(torch.Tensor).get("cumsum")


@on_each_device
def test_wins_are_taken_and_the_report_says_why_the_rest_stayed(where):
    tall, square = choices(where), torch.rand(2048, 2048, device=where)
    query = torch.rand(1, 2, 8, 16, device=where)

    def program():
        taken = tall.cumsum(0), torch.cumsum(input=tall, axis=0), torch.cat([square.T, square.T])
        left = tall[:4].cumsum(0), torch.concat([square, square[:1024]]), tall.clone().cumsum_(0)
        return taken, left, functional.scaled_dot_product_attention(query, query, query)

    with kl.patch(only_faster=True) as report:
        found = program()
    torch.testing.assert_close(found, program(), rtol=0, atol=0)
    assert report.to_kernellab == {"cumsum": 2, "cat": 1}
    stayed = report.to_frame().query("went_to == 'torch'").set_index("op")
    words = {
        "cumsum": "so small",
        "cat": "speed of memory" if where == "cpu" else "so small",
        "cumsum_": "no in-place",
        ATTENTION: "dense",
    }
    assert all(word in stayed.reason[name] for name, word in words.items()) and len(stayed) == 4
    assert all(site.startswith(__name__) for site in stayed.first_site)


@on_each_device
def test_jagged_attention_is_taken(where):
    parts = [torch.rand(length, 2, 16, device=where) for length in (3, 9)]
    x = torch.nested.nested_tensor(parts, layout=torch.jagged).transpose(1, 2)
    with kl.patch(only_faster=True) as report:
        found = functional.scaled_dot_product_attention(x, x, x)
    assert report.to_kernellab == {ATTENTION: 1}
    torch.testing.assert_close(found.values(), functional.scaled_dot_product_attention(x, x, x).values())


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_strided_nested_attention_is_taken_on_the_cpu():
    x = torch.nested.nested_tensor([torch.rand(2, length, 16) for length in (3, 9)])
    with kl.patch(only_faster=True) as report:
        found = functional.scaled_dot_product_attention(x, x, x)
    assert report.to_kernellab == {ATTENTION: 1}
    torch.testing.assert_close(found.unbind(), functional.scaled_dot_product_attention(x, x, x).unbind())


def test_our_own_keywords_stay_unknown_to_torch():
    with kl.patch(only_faster=True), pytest.raises(TypeError, match="reverse"):
        choices().cumsum(0, reverse=True)


def test_torchs_fused_encoder_stays_on():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    padding = torch.tensor([[False, False, True]])
    with kl.patch(only_faster=True) as report, torch.no_grad():
        result = torch.nn.TransformerEncoder(layer, 1).eval()(
            torch.rand(1, 3, 16), src_key_padding_mask=padding
        )
    assert not result[padding].any() and not report.to_torch


def test_blocks_nest_hold_for_one_thread_and_leave_nothing_behind():
    before, tall = functions(), choices()
    with pytest.raises(IndexError, match="Dimension out of range"), kl.patch(only_faster=True) as outer:
        with kl.patch("cat", only_faster=True) as inner, ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: tall.cumsum(0)).result()
            kept = torch.cumsum
            kept(tall, 0)
        torch.cumsum(tall, 5)
    kept(tall, 0)
    assert outer.to_kernellab == {"cumsum": 1} and not inner.to_kernellab
    assert all(now is then for now, then in zip(functions(), before, strict=True))
    assert pickle.loads(pickle.dumps(kept)) is torch.cumsum


def test_subclasses_and_modes_find_torchs_own_functions():
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func is torch.cat or func is torch.Tensor.cumsum)
            return args[0]

    x = torch.ones(2).as_subclass(Watched)
    with kl.patch(only_faster=True) as report:
        torch.cat([x, x]), x.cumsum(0)
        with torch.device("cpu"):
            choices().cumsum(0)
        with kl.record() as calls:
            choices().cumsum(0)
    assert seen == [True, True] and len(calls) == 1
    assert report.to_kernellab == {"cumsum": 1} and report.to_torch == {"cat": 1, "cumsum": 2}


def doubled_sums(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x.cumsum(0), torch.cumsum(x, 0)])


def test_compilers_work_inside_a_block_and_after_it():
    x = torch.arange(4.0)
    with kl.patch(only_faster=True):
        compiled = torch.compile(doubled_sums, backend="aot_eager", fullgraph=True)
        results = [compiled(x), torch.jit.script(doubled_sums)(x), torch.fx.symbolic_trace(doubled_sums)(x)]
        results.append(torch.vmap(doubled_sums)(x[None])[0])
    assert all(torch.equal(result, doubled_sums(x)) for result in [*results, compiled(x)])


def compile_first_inside_a_block():
    x, results = torch.arange(4.0), []
    for block in (kl.patch(only_faster=True), kl.patch(), torch.device("cpu")):
        with block:
            torch.compiler.reset()
            results.append(torch.compile(doubled_sums, backend="eager", fullgraph=True)(x).tolist())
    return results


def test_a_compiler_that_starts_inside_a_block_still_knows_the_tensors_methods():
    assert in_child(compile_first_inside_a_block) == [[0, 1, 3, 6] * 2] * 3


def test_gradients_pass_through_a_taken_call():
    x = torch.ones(8192, 64, requires_grad=True)
    with kl.patch(only_faster=True) as report:
        x.cumsum(0).sum().backward()
    assert report.to_kernellab == {"cumsum": 1}
    assert torch.equal(x.grad[:, 0], torch.arange(8192, 0, -1.0))


@pytest.mark.parametrize("only_faster", [False, True])
def test_the_report_says_when_attention_has_no_tensor_cores(only_faster, monkeypatch):
    for module in (wins, interception):
        monkeypatch.setattr(module, "lacks_tensor_cores", lambda tensor: True)
    x = torch.rand(1, 2, 8, 16)
    with kl.patch(only_faster=only_faster) as report:
        functional.scaled_dot_product_attention(x, x, x)
    assert "T4, kernellab's attention uses no tensor cores" in repr(report)
    assert bool(report.to_torch) == only_faster


def test_only_faster_must_be_a_bool():
    with pytest.raises(TypeError, match="only_faster must be a bool, but got str"):
        kl.patch(only_faster="yes")
