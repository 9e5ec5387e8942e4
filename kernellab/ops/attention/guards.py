"""The guards that decide between the fused kernels and the unfused path.

They read host metadata only. The list is a constant, a call stops at the first failure, and no message is
built unless someone asks why.
"""

from typing import NamedTuple

import torch

from kernellab.ops.attention.problem import Options, Problem, Tensors, describe
from kernellab.runtime.compat.torch_state import in_transform
from kernellab.runtime.guards import Guard

FUSED, UNFUSED = "fused", "unfused"

FUSED_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
WIDEST_HEAD = 256
MOST_TOKENS = 2**31 - 2**16

GUARDS: tuple[Guard[Problem], ...] = (
    Guard(
        "dtype",
        lambda call: call.dtype in FUSED_DTYPES,
        lambda call: f"the kernels take float16, bfloat16 and float32, not {call.dtype}",
    ),
    Guard(
        "head dim",
        lambda call: call.dim <= WIDEST_HEAD and call.value_dim <= WIDEST_HEAD,
        lambda call: f"a tile holds {WIDEST_HEAD} columns, not {max(call.dim, call.value_dim)}",
    ),
    Guard(
        "paired heads",
        lambda call: call.key_heads == call.value_heads or call.key_heads == 1 or call.value_heads == 1,
        lambda call: f"key has {call.key_heads} heads and value has {call.value_heads}",
    ),
    Guard(
        "token count",
        lambda call: all(tokens <= MOST_TOKENS for tokens in call.tokens),
        lambda call: f"the kernels count tokens in 32 bits, and there are {max(call.tokens):,}",
    ),
    Guard(
        "constant mask",
        lambda call: not call.mask_needs_gradient,
        lambda call: "attn_mask needs a gradient, which is as large as the scores that fusing never stores",
    ),
    Guard(
        "plain autograd",
        lambda call: not call.in_transform,
        lambda call: "torch.func and forward mode need rules that the kernels do not have",
    ),
)


class NotFusedError(NotImplementedError):
    """The kernels were given a call that a guard refuses."""


def describe_watched(tensors: Tensors, options: Options) -> Problem:
    """With what the layouts alone do not tell: who wants which derivatives."""
    tracked = options.has_mask and tensors[3].requires_grad and torch.is_grad_enabled()
    return describe(tensors, options)._replace(mask_needs_gradient=tracked, in_transform=in_transform())


def choose_path(call: Problem) -> str:
    for guard in GUARDS:
        if not guard.holds(call):
            return UNFUSED
    return FUSED


class Verdict(NamedTuple):
    guard: str
    passed: bool
    reason: str
    """Empty if the guard passed."""


def verdicts(call: Problem) -> tuple[Verdict, ...]:
    """What every guard says, even those that a call would not reach."""
    return tuple(
        Verdict(guard.name, True, "") if guard.holds(call) else Verdict(guard.name, False, guard.reason(call))
        for guard in GUARDS
    )
