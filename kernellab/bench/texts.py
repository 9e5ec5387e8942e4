"""Real text of mixed lengths and pretrained models, for timing whole programs."""

import importlib
import random
from pydoc_data.topics import topics
from typing import Any

import torch

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"


def paragraphs(count: int) -> list[str]:
    """A seeded draw from the prose of Python's language reference, which comes with Python."""
    blocks = (block for topic in topics.values() for block in topic.split("\n\n"))
    prose = {" ".join(block.split()) for block in blocks if block[:1].isalpha() and block.endswith(".")}
    return random.Random(0).choices(sorted(prose), k=count)


def tokenised(name: str, count: int, real_share: float) -> dict[str, torch.Tensor]:
    """Paragraphs, cut or padded to the length that gives this share of real tokens. At 1, running text."""
    tokenizer = importlib.import_module("transformers").AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = paragraphs(count)
    if real_share == 1:
        texts, length = [" ".join((texts * 32)[at : at + 32]) for at in range(count)], 128
    else:
        lengths = torch.tensor(list(map(len, tokenizer(texts, verbose=False).input_ids)))
        length = min(range(8, 513), key=lambda to: abs(lengths.clamp(max=to).sum() / count / to - real_share))
    options = {"padding": "max_length", "truncation": True, "padding_side": "right", "return_tensors": "pt"}
    tokens = tokenizer(texts, max_length=length, **options)
    return {key: tokens[key] for key in ("input_ids", "attention_mask")}


def pretrained(name: str, device: torch.device, head: str = "") -> tuple[Any, str]:
    """The model and its label. Where only its config is at hand, its weights are random and it gets a †."""
    transformers: Any = importlib.import_module("transformers")
    kind, label = getattr(transformers, f"AutoModel{head}"), name.partition("/")[2]
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    config = transformers.AutoConfig.from_pretrained(name)
    try:
        return kind.from_pretrained(name, dtype=dtype).to(device).eval(), label
    except OSError:
        with device:
            return kind.from_config(config, dtype=dtype).eval(), f"{label}†"
