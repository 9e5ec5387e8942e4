"""Times whole models with `kl.patch()` or `kl.unpad()`: `python -m kernellab.bench.end_to_end`."""

import argparse
import importlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kernellab.bench.devices import resolve_device
from kernellab.bench.figures import Column, Figures
from kernellab.bench.standings import race_programs
from kernellab.bench.texts import DISTILGPT2, MINILM, SMOLLM, pretrained, tokenised
from kernellab.bench.timing import check_budget
from kernellab.bench.unpadding import measure_unpad
from kernellab.interop.api import patch
from kernellab.runtime.cache import forget_plans
from kernellab.runtime.report import counted
from kernellab.studies.transformer import Transformer

_SECONDS = {"cuda": 2.5, "cpu": 12.0}
_COLUMNS = [
    Column("Model"),
    Column("torch, ms", 2),
    Column("only_faster=True", 2, "×"),
    Column("with new layouts", 2, "×"),
    Column("Calls taken"),
    Column("Calls left"),
    Column("Plain patch", 2, "×"),
]


class Case(NamedTuple):
    name: str
    run: Callable[[], object]


def own_cases(device: torch.device) -> Iterator[Case]:
    """Larger on a GPU, and in the dtype that is usual there."""
    gpu = device.type == "cuda"
    dtype, width, heads = (torch.bfloat16, 1024, 16) if gpu else (torch.float32, 256, 4)
    model = Transformer(32_768 if gpu else 4096, width, heads, layers=4).to(device, dtype).eval()
    for batch, length, steps in ((1, 32, 32), (32, 1024, 16) if gpu else (4, 256, 8)):
        generate = partial(model.generate, model.prompts(batch, length), steps, top_p=0.9)
        yield Case(f"`Transformer`, {batch} × {length:,} tokens, sampling {steps} more", generate)
    batch, length = (16, 2048) if gpu else (4, 512)
    yield Case(
        f"`Transformer`, one pass over {batch} × {length:,} tokens",
        partial(model, model.prompts(batch, length)),
    )

    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, batch_first=True, device=device, dtype=dtype)
    layer.eval()
    for batch, length, calls in ((1, 32, 50), (32, 512, 10) if gpu else (8, 256, 1)):
        inputs = torch.randn(calls, batch, length, width, device=device, dtype=dtype).unbind()
        name = f"`nn.TransformerEncoderLayer`, {counted(calls, 'call')} on {batch} × {length:,} tokens"
        yield Case(name, partial(_on_each, layer, inputs))

    lengths = torch.randint(
        8, 128, (256 if gpu else 16,), generator=torch.Generator().manual_seed(0)
    ).tolist()
    texts = [torch.randn(length, width, device=device, dtype=dtype) for length in lengths]
    jagged = torch.nested.nested_tensor(texts, layout=torch.jagged)
    yield Case(
        f"that layer on a jagged tensor of {len(lengths)} sequences", partial(_on_jagged, layer, jagged)
    )


def _on_each(layer: nn.Module, inputs: Sequence[Tensor]) -> list[Tensor]:
    return list(map(layer, inputs))


def _on_jagged(layer: Any, x: Tensor) -> Tensor:
    """Spelt out, as `nn.MultiheadAttention` takes no jagged tensor."""
    attention = layer.self_attn
    projections = zip(attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True)
    query, key, value = (
        nn.functional.linear(x, *projection).unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for projection in projections
    )
    attended = nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(-2)
    x = layer.norm1(x + attention.out_proj(attended))
    return layer.norm2(x + layer.linear2(layer.activation(layer.linear1(x))))


def pretrained_cases(device: torch.device) -> Iterator[Case]:
    gpu = device.type == "cuda"

    def tokens(name: str, count: int, real_share: float) -> dict[str, Tensor]:
        return {key: one.to(device) for key, one in tokenised(name, count, real_share).items()}

    for name, steps in ((DISTILGPT2, 8), (SMOLLM, 4)):
        model, label = pretrained(name, device, "ForCausalLM")
        prompt = {key: one[:, :16] for key, one in tokens(name, 1, 1).items()}
        options = {
            "min_new_tokens": steps,
            "max_new_tokens": steps,
            "pad_token_id": model.config.eos_token_id,
        }
        sample = partial(model.generate, **prompt, **options, do_sample=True, top_p=0.9, top_k=0)
        yield Case(f"{label}, sampling {steps} tokens", sample)
    model, label = pretrained(MINILM, device)
    yield Case(f"{label}, 16 texts", partial(model, **tokens(MINILM, 16, 0.75)))

    # Its router gives each token a place in its expert's queue, by a cumsum down all the tokens.
    transformers: Any = importlib.import_module("transformers")
    width, batch = (1024, 512) if gpu else (128, 32)
    config = transformers.NllbMoeConfig(
        vocab_size=32_768,
        d_model=width,
        encoder_ffn_dim=4 * width,
        num_experts=8,
        encoder_attention_heads=width // 64,
        encoder_layers=4,
        decoder_layers=0,
    )
    with device:
        encoder = transformers.AutoModel.from_config(config, dtype=model.dtype).eval().get_encoder()
    label = f"NLLB-MoE's encoder†, {width:,} wide, 4 layers, 8 experts, {batch} × 128 tokens"
    yield Case(label, partial(encoder, tokens(MINILM, batch, 1)["input_ids"]))


def measure(case: Case, device: torch.device, seconds: float) -> list[Any]:
    """A row of the table. Forgetting plans would slow the other lanes, so that race is apart."""
    with patch(only_faster=True) as report:
        case.run()
    selective, taken = patch(only_faster=True)(case.run), report.to_kernellab.total()

    def afresh() -> None:
        forget_plans()
        selective()

    race = partial(race_programs, device=device, seconds=seconds)
    warm = race({"torch": case.run, "selective": selective})
    plain = race({"torch": case.run, "plain": patch()(case.run)}, seconds=seconds / 4).speedup("plain")
    cold = (
        race({"torch": case.run, "afresh": afresh}, seconds=seconds / 2).speedup("afresh") if taken else None
    )
    counts = taken, report.to_torch.total()
    return [
        case.name,
        warm.timings["torch"].us / 1e3,
        warm.speedup("selective"),
        cold,
        *counts,
        plain,
    ]


def measure_patch(
    device: torch.device, seconds: float | None = None, cases: Iterable[Case] | None = None
) -> Figures:
    cases = itertools.chain(own_cases(device), pretrained_cases(device)) if cases is None else cases
    seconds = seconds or _SECONDS[device.type]
    with torch.no_grad():
        return Figures.of(
            device, _COLUMNS, (measure(case, device, seconds) for case in cases), ["transformers"]
        )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m kernellab.bench.end_to_end", description=__doc__)
    parser.add_argument(
        "--device", metavar="D", help="cpu, cuda or cuda:N (default: the GPU, if there is one)"
    )
    parser.add_argument("--seconds", metavar="S", type=float, default=3.0, help="the time for each race")
    parser.add_argument("--out", metavar="FILE", help="save the figures as JSON")
    subject = parser.add_mutually_exclusive_group()
    subject.add_argument("--pretrained", action="store_true", help="patch Hugging Face models instead")
    subject.add_argument("--unpad", action="store_true", help="unpad Hugging Face models instead")
    options = parser.parse_args(arguments)
    try:
        device = resolve_device(options.device)
        check_budget(options.seconds)
        if options.unpad:
            figures = measure_unpad(device, options.seconds)
        else:
            cases = (pretrained_cases if options.pretrained else own_cases)(device)
            figures = measure_patch(device, options.seconds, cases)
        print(figures)
        if options.out:
            figures.save(options.out)
    except (ValueError, OSError, ImportError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
