"""Times whole models with and without `kl.patch()`: `python -m kernellab.bench.end_to_end`."""

import argparse
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from kernellab.bench.devices import resolve_device
from kernellab.bench.replay import patch_toll_us
from kernellab.bench.timing import check_budget, time_calls
from kernellab.interop.api import patch
from kernellab.runtime.cache import forget_plans
from kernellab.studies.transformer import Transformer

_HEADER = (
    "| Model | torch | patched | Speed-up | with new layouts | Calls to kernellab | All calls to torch |\n"
    "|---|--:|--:|--:|--:|--:|--:|"
)
_SENTENCE = "The lesson counts the bytes that must move before it times any kernel at all."


class Case(NamedTuple):
    name: str
    run: Callable[[], object]


def own_cases(device: torch.device) -> Iterator[Case]:
    """Larger on a GPU, and in the dtype that is usual there."""
    gpu = device.type == "cuda"
    dtype, width, heads = (torch.bfloat16, 1024, 16) if gpu else (torch.float32, 256, 4)
    model = Transformer(32_768 if gpu else 4096, width, heads, layers=4).to(device, dtype).eval()
    for batch, length, steps in ((1, 32, 32), (32, 1024, 16) if gpu else (8, 256, 16)):
        generate = partial(model.generate, model.prompts(batch, length), steps, top_p=0.9)
        yield Case(f"`Transformer`, {batch} × {length:,} tokens, sampling {steps} more", generate)
    batch, length = (16, 2048) if gpu else (4, 512)
    yield Case(
        f"`Transformer`, one pass over {batch} × {length:,} tokens",
        partial(model, model.prompts(batch, length)),
    )

    layer = torch.nn.TransformerEncoderLayer(
        width, heads, 4 * width, batch_first=True, device=device, dtype=dtype
    )
    for batch, length in ((1, 32), (32, 512) if gpu else (8, 256)):
        x = torch.randn(batch, length, width, device=device, dtype=dtype)
        yield Case(f"`nn.TransformerEncoderLayer`, {batch} × {length:,} tokens", partial(layer.eval(), x))


def pretrained_cases(device: torch.device) -> Iterator[Case]:
    transformers: Any = importlib.import_module("transformers")

    def load(kind: Any, name: str, texts: list[str]) -> tuple[Any, Any]:
        tokens = transformers.AutoTokenizer.from_pretrained(name)(
            texts, return_tensors="pt", padding=len(texts) > 1
        )
        return kind.from_pretrained(name).to(device).eval(), tokens.to(device)

    model, tokens = load(transformers.AutoModelForCausalLM, "distilbert/distilgpt2", [_SENTENCE])
    options = {"min_new_tokens": 16, "max_new_tokens": 16, "pad_token_id": model.config.eos_token_id}
    sample = partial(model.generate, **tokens, **options, do_sample=True, top_p=0.9, top_k=0)
    yield Case("distilgpt2, sampling 16 tokens", sample)
    texts = [" ".join([_SENTENCE] * (1 + number % 8)) for number in range(16)]
    model, tokens = load(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2", texts)
    yield Case("all-MiniLM-L6-v2, 16 texts of mixed length", partial(model, **tokens))


def measure(case: Case, device: torch.device, seconds: float) -> str:
    """A line of the table. The two races are apart, as forgetting plans would slow the other patched lane."""
    with patch() as report:
        case.run()
    patched = patch()(case.run)

    def afresh() -> None:
        forget_plans()
        patched()

    warm = time_calls({"torch": case.run, "patched": patched}, device, seconds=seconds)
    cold = time_calls({"torch": case.run, "patched": afresh}, device, seconds=seconds)
    cells = [
        case.name,
        *(f"{timing.us / 1e3:,.2f}" for timing in warm.values()),
        *(f"{race['torch'].us / race['patched'].us:.2f}×" for race in (warm, cold)),
        f"{report.to_kernellab.total():,}",
        f"{report.torch_calls:,}",
    ]
    return f"| {' | '.join(cells)} |"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m kernellab.bench.end_to_end", description=__doc__)
    parser.add_argument(
        "--device", metavar="D", help="cpu, cuda or cuda:N (default: the GPU, if there is one)"
    )
    parser.add_argument("--seconds", metavar="S", type=float, default=0.6, help="the time for each race")
    parser.add_argument("--pretrained", action="store_true", help="time two Hugging Face models instead")
    options = parser.parse_args(arguments)
    try:
        device = resolve_device(options.device)
        check_budget(options.seconds)
        cases = list((pretrained_cases if options.pretrained else own_cases)(device))
    except (ValueError, OSError, ImportError) as error:
        parser.error(str(error))
    print(f"Times are ms, without gradients, on {device}.\n\n{_HEADER}")
    with torch.no_grad():
        for case in cases:
            print(measure(case, device, options.seconds), flush=True)
    print(f"\nA patch adds {patch_toll_us():.2f} µs to a call that it has no interest in.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
