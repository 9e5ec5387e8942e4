"""A small language model in plain PyTorch, to practise recording, racing and patching on.

It knows nothing of kernellab. Its weights are random, so it says nothing sensible, but it makes the calls
that a real decoder makes: rotary positions, a causal mask, a growing cache, and top-p sampling.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

Cache = list[tuple[Tensor, Tensor]]


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Rotary positions: turn each pair of channels by an angle that depends on the token's place."""
    first, second = x.chunk(2, dim=-1)
    return x * angles.cos().to(x.dtype) + torch.cat((-second, first), dim=-1) * angles.sin().to(x.dtype)


def visible_keys(real: Tensor, queries: int) -> Tensor:
    """Each of the last `queries` tokens sees the real tokens up to itself."""
    batch, keys = real.shape
    return torch.tril(real[:, None, None, :].expand(batch, 1, queries, keys), diagonal=keys - queries)


def sample_top_p(logits: Tensor, top_p: float) -> Tensor:
    """Draw from the likeliest tokens that together reach the probability `top_p`."""
    probabilities, tokens = logits.float().softmax(-1).sort(dim=-1, descending=True)
    before = probabilities.cumsum(-1) - probabilities
    return tokens.gather(-1, torch.multinomial(probabilities * (before < top_p), 1))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(
        self, x: Tensor, angles: Tensor, mask: Tensor, past: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        query, key, value = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key = rotate(query, angles), rotate(key, angles)
        if past is not None:
            key = torch.cat((past[0], key), dim=2)
            value = torch.cat((past[1], value), dim=2)
        attended = functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.think(x), (key, value)


class Transformer(nn.Module):
    """Token 0 is padding, which goes on the left. The same `seed` gives the same weights."""

    def __init__(
        self, vocabulary: int = 4096, width: int = 128, heads: int = 4, layers: int = 2, seed: int = 0
    ) -> None:
        super().__init__()
        if width % (2 * heads):
            raise ValueError(f"width must be a multiple of twice the {heads} heads, but got {width}")
        self.vocabulary, self.head_dim = vocabulary, width // heads
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.embed = nn.Embedding(vocabulary, width)
            self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
            self.predict = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        """The logits of the token after `tokens`. A `cache` spares the tokens it holds, and is filled."""
        real = tokens != 0
        new = tokens.shape[1] - (cache[0][0].shape[2] if cache else 0)
        positions = real.cumsum(1)[:, None, -new:, None]
        half = self.head_dim // 2
        angles = positions * 10_000 ** (-(torch.arange(2 * half, device=tokens.device) % half) / half)
        x, mask = self.embed(tokens[:, -new:]), visible_keys(real, new)
        present = []
        for layer, block in enumerate(self.blocks):
            x, keys_and_values = block(x, angles, mask, cache[layer] if cache else None)
            present.append(keys_and_values)
        if cache is not None:
            cache[:] = present
        return self.predict(x[:, -1])

    @torch.no_grad()
    def generate(self, tokens: Tensor, steps: int, top_p: float | None = None) -> Tensor:
        """Append `steps` tokens: the likeliest each time, or with `top_p` a sampled one."""
        cache: Cache = []
        for _ in range(steps):
            logits = self(tokens, cache)[:, 1:]  # Padding is never generated.
            chosen = logits.argmax(-1, keepdim=True) if top_p is None else sample_top_p(logits, top_p)
            tokens = torch.cat((tokens, chosen + 1), dim=1)
        return tokens

    def prompts(self, batch: int, length: int) -> Tensor:
        """Random prompts on the model's device, padded to `length` from lengths down to half of it."""
        tokens = torch.randint(
            1, self.vocabulary, (batch, length), generator=torch.Generator().manual_seed(0)
        )
        padding = torch.linspace(0, length // 2, batch).long()
        return (tokens * (torch.arange(length) >= padding[:, None])).to(self.embed.weight.device)
