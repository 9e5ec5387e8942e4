"""Hugging Face architectures with a few thousand random weights, and padded batches for them."""

import pytest
import torch

transformers = pytest.importorskip("transformers")

WORDS, LENGTH = 99, 24
_SIZES = {
    "vocab_size": WORDS,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "pad_token_id": 1,
    "attention_chunk_size": 8,
    **dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
    **dict.fromkeys(["hidden_size", "embedding_size", "word_embed_proj_dim", "pooler_hidden_size"], 32),
    **dict.fromkeys(["intermediate_size", "hidden_dim", "ffn_dim", "d_ff", "intermediate_size_mlp"], 48),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size", "kv_lora_rank"], 16),
    **dict.fromkeys(["num_attention_heads", "num_experts", "num_local_experts", "n_routed_experts"], 4),
    **dict.fromkeys(["num_hidden_layers", "num_key_value_heads", "num_experts_per_tok"], 2),
    **dict.fromkeys(["head_dim", "local_attention", "rotary_dim"], 8),
    **dict.fromkeys(["n_group", "topk_group"], 1),
    "sliding_window": 5,
}


def tiny(kind, head="", attention=None, **options):
    """`head` is what follows `AutoModel` in a class's name. Only `options` can add dropout."""
    usual = transformers.AutoConfig.for_model(kind)
    known = usual.to_dict()
    names = {name: usual.attribute_map.get(name, name) for name in _SIZES}
    sizes = {names[name]: size for name, size in _SIZES.items() if names[name] in known}
    sizes |= {name: 0.0 for name, value in known.items() if "drop" in name and isinstance(value, float)}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes | options)
    return getattr(transformers, f"AutoModel{head}").from_config(config, attn_implementation=attention).eval()


def real_places(padding, length=LENGTH):
    real = torch.arange(length) < torch.tensor([length, 1, 7, length // 2 + 1])[:, None]
    if padding == "holes":
        return real & (torch.arange(length) % 5 != 3)
    return real.flip(1) if padding == "left" else real


def batch(padding="right", device="cpu", length=LENGTH):
    real = real_places(padding, length)
    ids = torch.randint(3, WORDS, real.shape, generator=torch.Generator().manual_seed(1))
    return {"input_ids": ids.masked_fill(~real, 1).to(device), "attention_mask": real.long().to(device)}
