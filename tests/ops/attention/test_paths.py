"""Each way in which the kernels are built and scheduled, with proof that it ran. All are small."""

import numpy as np
import pytest
import torch

import kernellab as kl
from kernellab.ops.attention import autograd
from kernellab.ops.attention.gpu import plan as plan_gpu
from kernellab.runtime import plans
from tests.ops.attention.cases import check, dense, normal, packed, sdpa, varlen
from tests.tensors import on_triton

HALF, BFLOAT = torch.float16, torch.bfloat16
CAUSAL = {"is_causal": True}

# The inputs, the keywords, and what the launches must say.
RAGGED = {
    "tiny": (
        {"lengths": [17, 0, 1], "dtype": HALF, "spare": 3},
        {},
        ["16 queries by 32, 32 + 16 columns wide, with 16-byte"],
    ),
    "medium": (
        {"lengths": [66, 3], "key_lengths": [40, 70], "dtype": BFLOAT, "value_dim": 24},
        {},
        ["64 queries by 32"],
    ),
    "listed": (
        {"lengths": [0, 0, 260, 0, 2], "dtype": HALF, "spare": 70},
        CAUSAL,
        ["longest sequence first"],
    ),
    "split": (
        {"lengths": [130, 3, 0], "key_lengths": [2, 131, 3], "dtype": HALF},
        {},
        ["lengths above 32", "lengths up to 32"],
    ),
    "bulk": ({"lengths": [200], "dim": 104, "dtype": BFLOAT}, CAUSAL, ["by the copy engine"]),
    "pieces": ({"lengths": [70, 5], "dim": 56, "value_dim": 72, "dtype": HALF}, CAUSAL, ["64 + 16 columns"]),
    "grouped": ({"lengths": [20], "heads": 4, "shared": 2}, {"enable_gqa": True}, ["32 queries by 32"]),
    "unaligned": ({"lengths": [35], "dim": 7, "dtype": HALF}, {"scale": -0.5}, ["element by element"]),
}


@pytest.fixture
def low_thresholds(monkeypatch):
    monkeypatch.setattr(plan_gpu, "_WORTH_A_LAUNCH", 3)
    monkeypatch.setattr(plan_gpu, "_HUGE_MEAN_LENGTH", 200)


@pytest.mark.parametrize("name", RAGGED)
def test_ragged_paths(name, backend, device, low_thresholds):
    sizes, keywords, details = RAGGED[name]
    arguments = packed(device, **sizes)
    explanation = kl.explain(varlen, *arguments, **keywords)
    assert (explanation.path, explanation.copied) == ("fused", ())
    if backend == "interpreter" or (backend == "cuda" and torch.cuda.get_device_capability() == (9, 0)):
        assert len(explanation.launches) == len(details)
        assert all(part in step.detail for part, step in zip(details, explanation.launches, strict=True))
    check(varlen, *arguments, **keywords)


@pytest.mark.parametrize(("dtype", "keys"), [(torch.bool, 48), (torch.float32, 37), (HALF, 40)], ids=str)
def test_masked_paths(device, dtype, keys):
    mask = normal(33, keys, device=device)
    check(sdpa, *dense(device, 33, keys, dtype=HALF), mask > 0 if dtype == torch.bool else mask.to(dtype))


def test_dropout_path(device):
    """With the identity for values the output is the weights, so the mask can be read off and replayed."""
    query, key, value = (tensor.requires_grad_() for tensor in dense(device, 40, 48, heads=2, shared=1))
    torch.manual_seed(3)
    kept = sdpa(query, key, torch.eye(48, device=device), dropout_p=0.25) != 0
    torch.manual_seed(3)
    output = sdpa(query, key, value, dropout_p=0.25)
    expected = ((query.double() @ key.double().mT / 4).softmax(-1) * kept / 0.75 @ value.double()).float()
    cotangent = normal(*output.shape, device=device)
    torch.testing.assert_close(
        *((each, *torch.autograd.grad(each, (query, key, value), cotangent)) for each in (output, expected))
    )


@pytest.mark.usefixtures("true_tiles")
@pytest.mark.parametrize(
    ("heads", "length", "dim", "detail"),
    [
        (100, 20, 64, "64 queries by 32"),
        (128, 20, 64, "16 queries by 32"),
        (2, 2048, 128, "64 queries by 64"),
        (8, 2048, 128, "128 queries by 128"),
        (1, 77, 72, "64 + 16 columns"),
        (1, 77, 96, "64 + 32 columns"),
        (1, 77, 136, "128 + 32 columns"),
        (1, 77, 76, ", 128 columns"),
    ],
)
def test_tiles_follow_the_heads_and_whether_the_card_is_full(heads, length, dim, detail):
    with kl.backend("triton"):
        (launch,) = kl.explain(sdpa, *torch.empty(3, heads, length, dim, dtype=HALF)).launches
    assert detail in launch.detail


BAD_OFFSETS = [[0, 2**31 - 1, -(2**31), 40], [-7, 200, 0, 200], [150, 9, 400, -1]]


@pytest.mark.parametrize("offsets", BAD_OFFSETS)
@on_triton
def test_bad_lengths_keep_the_kernels_inside_their_buffers(
    backend, device, offsets, monkeypatch, low_thresholds
):
    """The interpreter's accesses are checked here, and a GPU's by compute-sanitizer."""
    *tokens, good, _, _, _ = packed(device, [3, 130, 3], dtype=HALF)
    bad = torch.tensor(offsets, device=device)
    accesses = _check_accesses(monkeypatch, [*tokens, bad, good]) if backend == "interpreter" else [True]
    monkeypatch.setattr(autograd, "check_lengths", lambda *arguments: True)
    leaves = [tensor.requires_grad_() for tensor in tokens]
    output = varlen(*leaves, bad, good if offsets[0] else bad, 130, 130, is_causal=True)
    torch.autograd.grad(output, leaves, output)
    assert accesses
    monkeypatch.undo()
    check(varlen, *packed(device, [3], dtype=HALF))


def _check_accesses(monkeypatch, tensors):
    from triton.runtime import interpreter

    from kernellab.ops.attention.gpu import launch as gpu

    accesses = []

    def keeping(allocator):
        def allocate(*layout):
            tensors.append(allocator(*layout)())
            return tensors[-1]

        return lambda *layout: lambda: allocate(*layout)

    def checked(access, mask_at):
        def run(pointers, *rest, **named):
            used = pointers.data[np.broadcast_to(rest[mask_at].data.astype(bool), pointers.data.shape)]
            inside = [(used >= each.data_ptr()) & (used < each.data_ptr() + each.nbytes) for each in tensors]
            assert np.any(inside, axis=0).all()
            accesses.append(len(used))
            return access(pointers, *rest, **named)

        return run

    builder = interpreter.interpreter_builder
    for module in (plans, gpu):
        monkeypatch.setattr(module, "allocator", keeping(module.allocator))
    # Undoing a `setattr` would leave the bound method on the instance, where it hides the tracer's hooks.
    for name, mask_at in (("create_masked_load", 0), ("create_masked_store", 1)):
        monkeypatch.setitem(vars(builder), name, checked(getattr(builder, name), mask_at))
    return accesses
