"""A Hugging Face model's layers on packed tokens, and their way to attention.

A layer gets its tokens as a batch of one long sequence. Whatever else it gets for each token, such as rotary
angles, is gathered alike, and a `PackedMask` stands for its mask.
"""

import functools
import importlib
import inspect
import threading
import weakref
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from kernellab.interop.checkpoints import is_checkpointed
from kernellab.interop.unpadding.attempts import current, fail
from kernellab.interop.unpadding.masks import LoneTokens, PackedMask
from kernellab.interop.unpadding.packed import Packed, map_tensors
from kernellab.interop.unpadding.packing import Batch, CannotPackError

Keywords = dict[str, Any]
SCALARS = (type(None), bool, int, float, str)
# Inputs that models hand on to their layers if the caller gives them, and so unseen by the probe.
_BY_TOKEN = ("position_ids", "token_type_ids", "special_tokens_mask")


class LayerRun:
    """Carries one call of a model through its layers."""

    def __init__(self, batch: Batch, known_arguments: set[Hashable], on_graph: bool = False) -> None:
        """With `on_graph`, gradients pass through the padded hidden states that the call returns."""
        self.batch = batch
        self._on_graph: dict[int, tuple[Tensor, Packed]] | None = {} if on_graph else None
        self.known_arguments = known_arguments
        self.started_in: FrameType | None = None
        self._shared: dict[int, tuple[Any, Any]] = {}
        self._handed_out: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    def call(self, layer: nn.Module, run: Callable[..., Any], args: tuple[Any, ...], kwargs: Keywords) -> Any:
        args = tuple(self._packed(at, value) for at, value in enumerate(args))
        kwargs = {name: self._packed(name, value) for name, value in kwargs.items()}
        return map_tensors(self._as_padded, self._run(layer, run, args, kwargs))

    def mark_captured(self, result: Any) -> Any:
        """`output_hidden_states` collects the layers' own inputs and results, through hooks."""

        def mark(tensor: Tensor) -> Tensor:
            if isinstance(tensor, Packed):
                return self._linked(tensor, tensor)
            return self._as_padded(tensor) if id(tensor) in self._handed_out else tensor

        return map_tensors(mark, result)

    def _run(self, layer: nn.Module, run: Callable[..., Any], args: tuple[Any, ...], kwargs: Keywords) -> Any:
        return run(*args, **kwargs)

    def _admit(self, name: Hashable, tensor: Tensor) -> None:
        if (name, tensor.dim()) not in self.known_arguments and name not in _BY_TOKEN:
            raise CannotPackError(
                f"its layers get a tensor that they were not probed with, as argument {name}"
            )

    def _packed(self, name: Hashable, value: Any) -> Any:
        if isinstance(value, SCALARS):
            return value
        if isinstance(value, Packed):
            if value.packing is not self.batch.packing:
                raise CannotPackError("it rearranges the tokens between its layers")
            return self._tokens_of(value)
        if type(value) in (tuple, list):
            return type(value)(self._packed(name, part) for part in value)
        if isinstance(value, dict) and not value:
            return value
        if id(value) not in self._shared:
            self._shared[id(value)] = value, self._gathered(name, value)
        return self._shared[id(value)][1]

    def _gathered(self, name: Hashable, value: Any) -> Any:
        batch = self.batch
        if isinstance(value, importlib.import_module("transformers").Cache):
            return PackedCache(batch, value)
        if not isinstance(value, Tensor):
            raise CannotPackError(f"its layers get a {type(value).__name__}, which may hold padded tokens")
        if value.dim() == 0:
            return value
        self._admit(name, value)
        if value.shape == (batch.length,):
            return value[batch.position]
        if value.shape[0] in (1, batch.size):
            if value.dim() == 4 and value.shape[2] in (1, batch.length) and value.shape[3] == batch.length:
                return PackedMask(batch, value)
            if value.dim() > 1 and value.shape[1] == batch.length:
                rows = batch.gather(value)
                if self._on_graph is not None and rows.requires_grad:
                    return self._tokens_of(Packed.of(rows, batch.packing))
                return self._hand_out(rows[None])
        raise CannotPackError(
            f"its layers get a tensor that is neither a mask nor by token, as argument {name}"
        )

    def _hand_out(self, tokens: Tensor) -> Tensor:
        self._handed_out[id(tokens)] = tokens
        return tokens

    def _as_padded(self, tokens: Tensor) -> Tensor:
        if tokens.shape[:2] != (1, self.batch.queries.tokens):
            raise CannotPackError("a layer returns a tensor that is not by token")
        return self._linked(tokens, Packed.of(self._hand_out(tokens).squeeze(0), self.batch.packing))

    def _tokens_of(self, packed: Packed) -> Tensor:
        packed = self._linked(packed, packed)
        tokens = self._hand_out(packed.rows[None])
        self._linked(tokens, packed)
        return tokens

    def _linked(self, source: Tensor, packed: Packed) -> Packed:
        """One padded form for each source, however often it is asked for."""
        if self._on_graph is None:
            return packed
        if id(source) not in self._on_graph:
            self._on_graph[id(source)] = source, packed.on_graph()
        return self._on_graph[id(source)][1]


def through_layers(call: Callable[[], Any], layers: LayerRun) -> Any:
    """Call a stack, whose layers then find their way to `layers`."""
    attempt = current.attempt
    assert attempt is not None
    join_attention_interface()
    attempt.has_packed, attempt.layers, layers.started_in = True, layers, inspect.currentframe()
    try:
        return layers.mark_captured(call())
    finally:
        attempt.layers = layers.started_in = None


def call_layer(layer: nn.Module, run: Callable[..., Any], args: tuple[Any, ...], kwargs: Keywords) -> Any:
    attempt = current.attempt
    if attempt is None or attempt.layers is None or attempt.in_layer:
        return run(*args, **kwargs)
    if attempt.tracks_gradients and is_checkpointed(attempt.layers.started_in):
        fail("it checkpoints its layers from outside, and would repeat them padded")
    attempt.in_layer = True
    try:
        return attempt.layers.call(layer, run, args, kwargs)
    finally:
        attempt.in_layer = False


class PackedCache:
    """A decoder fills a cache even if none was asked for. It gets the padded form, so that it can be used."""

    def __init__(self, batch: Batch, cache: Any, stores: bool = True) -> None:
        self._batch, self._cache, self._stores = batch, cache, stores

    def unwritten(self) -> "PackedCache":
        return PackedCache(self._batch, self._cache, stores=False)

    def update(self, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if any(one.dim() != 4 or one.shape[2] != self._batch.queries.tokens for one in (key, value)):
            fail("it caches something other than a key and a value for each token")
        if self._stores:
            self._cache.update(
                _padded_heads(self._batch, key), _padded_heads(self._batch, value), *args, **kwargs
            )
        return key, value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._cache, name):
            raise AttributeError(name)
        fail(f"its layers ask their cache for `{name}`, as those do that mix tokens outside attention")


class _Listener(threading.local):
    callers: list[nn.Module] | None = None


attention_listener = _Listener()
"""While `callers` is a list, it collects the modules that reach attention in this thread."""


@functools.cache
def join_attention_interface() -> None:
    """Let packed masks find their way, whichever attention a model's config names.

    A name of our own in that config would be shared with other models, and would change the masks they build.
    """
    interface = importlib.import_module("transformers.modeling_utils").ALL_ATTENTION_FUNCTIONS
    find = interface.get_interface

    def get_interface(*args: Any, **kwargs: Any) -> Callable[..., Any]:
        own = find(*args, **kwargs)
        return own if torch.compiler.is_compiling() else functools.partial(_attention, own)

    interface.get_interface = get_interface


def _attention(own: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if attention_listener.callers is not None:
        attention_listener.callers.append(args[0])
    mask = args[4] if len(args) == 5 else kwargs.get("attention_mask")
    if not isinstance(mask, PackedMask):
        if current.attempt is not None and current.attempt.in_layer:
            fail("its attention gets no mask of queries by keys: try attn_implementation='sdpa' or 'eager'")
        return own(*args, **kwargs)
    kwargs.pop("attention_mask", None)
    module, query, key, value = args[:4]
    batch = mask.batch
    if any((one.shape[0], one.shape[2]) != (1, batch.queries.tokens) for one in (query, key, value)):
        raise CannotPackError("its attention does not take one query and one key for each token")
    if isinstance(mask, LoneTokens) or (mask.window and _is_plain(own, module, query, key, kwargs)):
        query, key, value = [one.squeeze(0).transpose(0, 1) for one in (query, key, value)]
        dropout = kwargs.get("dropout", 0.0) if module.training else 0.0
        return mask.attend(query, key, value, dropout, kwargs.get("scaling"))[None], None

    # Soft caps, sinks, biases and masks of other shapes: the model's own attention, on padded tensors.
    def padded(option: Any) -> Any:
        if isinstance(option, Tensor) and option.shape[:2] == (1, batch.queries.tokens):
            return batch.packing.scatter(option.squeeze(0))
        return option.padded if isinstance(option, PackedMask) else option

    heads = [_padded_heads(batch, one) for one in (query, key, value)]
    result = own(module, *heads, mask.padded, **{name: padded(option) for name, option in kwargs.items()})
    return batch.gather(result[0])[None], None


def _padded_heads(batch: Batch, packed: Tensor) -> Tensor:
    """From (1, heads, rows, dim) to (batch, heads, length, dim)."""
    return batch.packing.scatter(packed.squeeze(0).transpose(0, 1)).transpose(1, 2)


_verdicts: weakref.WeakKeyDictionary[nn.Module, dict[Hashable, bool]] = weakref.WeakKeyDictionary()


def _is_plain(
    own: Callable[..., Any], module: nn.Module, query: Tensor, key: Tensor, kwargs: Keywords
) -> bool:
    """Whether the model's attention is softmax(q kᵀ scale + mask) v and nothing else."""
    scalars = {name: option for name, option in kwargs.items() if isinstance(option, SCALARS)}
    others = kwargs.keys() - scalars.keys()
    if any(isinstance(kwargs[name], PackedMask) for name in others):
        return False
    scalars.pop("num_items_in_batch", None)  # It differs from call to call, and is meant for the loss.
    case = (own, module.training, *scalars.items(), *others)
    verdicts = _verdicts.setdefault(module, {})
    if case not in verdicts:
        takes_tensors = not others.isdisjoint(inspect.signature(own).parameters)
        verdicts[case] = not takes_tensors and _acts_plainly(own, module, query, key, scalars)
    return verdicts[case]


def _acts_plainly(
    own: Callable[..., Any], module: nn.Module, query: Tensor, key: Tensor, options: Keywords
) -> bool:
    """Tried on a few tokens. A sink shows where scores are small, and a cap where they are large."""
    device, generator = query.device, torch.Generator().manual_seed(0)
    query, key, value = (
        torch.randn(
            1, one.shape[1], 6, one.shape[3], generator=generator, dtype=torch.float64, device="cpu"
        ).to(device)
        for one in (query, key, key)
    )
    mask = query.new_zeros(1, 1, 6, 6)
    mask[..., 2] = -torch.inf
    query = query * query.new_tensor([1, 1, 1, 10, 100, 1000])[:, None]
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        try:
            found = own(module, query, key, value, mask, **options | {"dropout": 0.0})[0]
        except (RuntimeError, TypeError, ValueError, KeyError):
            return False
        key, value = (one.repeat_interleave(query.shape[1] // one.shape[1], 1) for one in (key, value))
        scale = options.get("scaling") or query.shape[3] ** -0.5
        plain = ((query @ key.mT * scale + mask).softmax(-1) @ value).transpose(1, 2)
        return found.shape == plain.shape and torch.allclose(found.double(), plain, rtol=0, atol=1e-4)
