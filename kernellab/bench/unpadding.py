"""Times `kl.unpad` beside the padded model, batches sorted by length, and torch's nested fast path."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kernellab.bench.figures import Column, Figures
from kernellab.bench.standings import race_programs
from kernellab.bench.texts import BERT, MINILM, SMOLLM, pretrained, tokenised
from kernellab.interop.api import unpad

Tokens = dict[str, Tensor]
_CONTENDERS = ("padded", "sorted", "nested", "unpad")
_COLUMNS = [
    Column("Model"),
    Column("Batch"),
    Column("Real tokens", 0, "%"),
    *(Column(f"{name}, ms", 1) for name in _CONTENDERS),
    Column("Speed-up", 2, "×"),
]
_SORTED_BATCHES = 4
# Of the difference's norm over the result's.
_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 0.1}


class Case(NamedTuple):
    model: str
    texts: int
    real_share: float = 0.25
    trains: bool = False


CASES = {
    "cuda": [
        Case(BERT, 512),
        Case(BERT, 256, trains=True),
        Case(MINILM, 2048),
        Case(SMOLLM, 1024),
        Case(BERT, 512, 0.75),
        Case(BERT, 32),
        Case(BERT, 512, 1),
        Case(BERT, 8, 1),
    ],
    "cpu": [
        Case(BERT, 8),
        Case(MINILM, 16, trains=True),
        Case(MINILM, 32),
        Case(SMOLLM, 8),
        Case(MINILM, 32, 0.75),
        Case(MINILM, 16, 1),
        Case(MINILM, 1, 1),
    ],
}


def measure_unpad(device: torch.device, seconds: float = 1.0, cases: Sequence[Case] = ()) -> Figures:
    return Figures.of(device, _COLUMNS, _rows(cases or CASES[device.type], device, seconds), ["transformers"])


def _rows(cases: Sequence[Case], device: torch.device, seconds: float) -> Iterator[list[Any]]:
    @cache
    def load(name: str) -> tuple[Any, Any, str]:
        model, label = pretrained(name, device)
        model.config.use_cache = False
        return model, unpad(copy.deepcopy(model)), label

    for case in cases:
        model, unpadded, label = load(case.model)
        tokens = {name: one.to(device) for name, one in tokenised(*case[:3]).items()}
        real = tokens["attention_mask"].bool()
        run = _train if case.trains else _infer
        programs: dict[str, Any] = {
            "padded": partial(run, model, tokens),
            "unpad": partial(run, unpadded, tokens),
        }
        if case.real_share < 1 and model.config.model_type == "bert" and not case.trains:
            programs["nested"] = partial(_on_nested_path(model), tokens)
        _check(programs, real)
        if case.real_share < 1:
            programs["sorted"] = partial(_each, partial(run, model), _sorted_by_length(tokens))
        standings = race_programs(programs, device, seconds=seconds)
        times = {name: timing.us / 1e3 for name, timing in standings.timings.items()}
        yield [
            label + (", both passes" if case.trains else ""),
            " × ".join(f"{size:,}" for size in real.shape),
            100 * real.float().mean().item(),
            *map(times.get, _CONTENDERS),
            standings.speedup("unpad"),
        ]


@torch.no_grad()
def _infer(model: nn.Module, tokens: Tokens) -> Tensor:
    return model(**tokens).last_hidden_state


def _train(model: nn.Module, tokens: Tokens) -> Tensor:
    """In evaluation mode, so without dropout, which would keep the results from being compared."""
    states = model(**tokens).last_hidden_state
    (states[..., 0] * tokens["attention_mask"]).sum().backward()
    model.zero_grad()
    return states.detach()


def _each(run: Callable[[Tokens], Tensor], batches: list[Tokens]) -> list[Tensor]:
    return list(map(run, batches))


def _check(programs: dict[str, Any], real: Tensor) -> None:
    wanted = programs["padded"]()[real]
    for name, program in list(programs.items())[1:]:
        error = (program()[real] - wanted).float().norm() / wanted.float().norm()
        if not error <= _TOLERANCES[wanted.dtype]:
            raise RuntimeError(f"{name} differs from the padded model by {error:.2%}")


def _sorted_by_length(tokens: Tokens) -> list[Tokens]:
    """Each is cut to its longest text. Sorting them, and putting the results back in order, is not timed."""
    lengths = tokens["attention_mask"].sum(1)
    return [
        {name: one[rows, : int(lengths[rows].max())] for name, one in tokens.items()}
        for rows in lengths.argsort().chunk(_SORTED_BATCHES)
    ]


def _on_nested_path(bert: Any) -> Callable[[Tokens], Tensor]:
    """BERT's weights in an `nn.TransformerEncoder`, which in inference makes a nested tensor of its input."""
    config = bert.config
    sizes = config.hidden_size, config.num_attention_heads, config.intermediate_size
    layer = nn.TransformerEncoderLayer(
        *sizes, 0.0, "gelu", config.layer_norm_eps, batch_first=True, device=bert.device, dtype=bert.dtype
    )
    encoder: Any = nn.TransformerEncoder(layer, config.num_hidden_layers).eval()
    for theirs, source in zip(encoder.layers, bert.encoder.layer, strict=True):
        attention, projections = source.attention.output, source.attention.self
        for part in ("weight", "bias"):
            parts = [getattr(getattr(projections, name), part) for name in ("query", "key", "value")]
            getattr(theirs.self_attn, f"in_proj_{part}").data = torch.cat(parts).detach()
        theirs.self_attn.out_proj, theirs.norm1 = attention.dense, attention.LayerNorm
        theirs.linear1, theirs.linear2 = source.intermediate.dense, source.output.dense
        theirs.norm2 = source.output.LayerNorm

    @torch.no_grad()
    def run(tokens: Tokens) -> Tensor:
        return encoder(
            bert.embeddings(tokens["input_ids"]), src_key_padding_mask=tokens["attention_mask"] == 0
        )

    return run
