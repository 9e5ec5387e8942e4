"""Whether a model can be served, judged by what it does to a small batch.

Its packed results must equal its padded ones. That alone would pass a convolution whose weights are still
zero, or a rule that starts at the 8,192nd position. So each layer must also keep NaN inside the tokens that
have it, and must not count its tokens.
"""

import functools
import itertools
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from kernellab.interop.forms import argument
from kernellab.interop.unpadding import attempts, encoder, hooks
from kernellab.interop.unpadding.layers import (
    Keywords,
    LayerRun,
    PackedCache,
    attention_listener,
    join_attention_interface,
    through_layers,
)
from kernellab.interop.unpadding.masks import LoneTokens, PackedMask
from kernellab.interop.unpadding.packed import filled, tensors_of
from kernellab.interop.unpadding.packing import Batch, CannotPackError

# Of the difference's norm over the result's. The wider bar is for half types, and for TF32 on a GPU.
_TOLERANCE, _ROUGH_TOLERANCE = 1e-3, 0.1
_PRIMES = (29, 31, 41, 43, 47, 53)
_ALIKE_FOR_ALL_TOKENS = ("zeros", "ones", "empty", "full", "rand", "expand", "repeat", "bernoulli")
_SCANS = ("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")
_LOOK_UPS = ("getitem", "setitem", "index", "gather", "scatter", "take")


def probe_stack(stack: nn.Module, adopt: Callable[[nn.Module], None], known: set[Hashable]) -> frozenset[str]:
    """Find a Hugging Face model's layers, `adopt` and try them. Gives the padded places that it reads."""
    with _undisturbed(stack) as real:
        call = _call_on_tokens(stack, real)
        join_attention_interface()
        attention_listener.callers = callers = list[nn.Module]()
        try:
            padded = attempts.run_padded(call)
        finally:
            attention_listener.callers = None
        for layer in _layers_around(callers, stack):
            adopt(layer)

        def packed() -> Any:
            assert attempts.current.attempt is not None
            batch = Batch(real, attempts.current.attempt.read_places)
            return filled(through_layers(call, _ProbingRun(batch, known)))

        result, read_places = attempts.run_packed(packed, frozenset())
        _check_same_results(result, padded, real, stack)
    return read_places


def probe_head(model: nn.Module, finished: Callable[[Callable[[], Any]], Any]) -> frozenset[str]:
    """Try a model around a stack. If it wants more inputs, such as images, calls are judged as they come."""
    with _undisturbed(model) as real:
        try:
            call = _call_on_tokens(model, real)
            padded = attempts.run_padded(call)
        except Exception:
            return frozenset()

        def packed() -> Any:
            result = finished(call)
            if not (attempts.current.attempt and attempts.current.attempt.has_packed):
                raise CannotPackError("it hands its layers no mask of the padding that could be followed")
            return result

        result, read_places = attempts.run_packed(packed, frozenset())
        _check_same_results(result, padded, real, model)
    return read_places


def probe_encoder(model: nn.TransformerEncoder) -> None:
    layer: Any
    with _undisturbed(model) as real:
        mask = LoneTokens(Batch(real), None)
        for layer in model.layers:
            encoder.check_is_torchs_own(layer)
            weight = layer.self_attn.in_proj_weight
            tokens = weight.new_empty(1, mask.batch.queries.tokens, weight.shape[1]).normal_()
            _check_token_wise(layer, functools.partial(encoder.run_layer, layer, mask=mask), tokens)


def _call_on_tokens(model: Any, real: Tensor) -> Callable[[], Any]:
    """With random words, and the model's own for padding, by which some find positions and last tokens."""
    config = model.config.get_text_config()
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(config.vocab_size, real.shape, generator=generator, device="cpu").to(real.device)
    if isinstance(pad := getattr(config, "pad_token_id", None), int) and 0 <= pad < config.vocab_size:
        ids = ids.masked_fill(ids == pad, (pad + 1) % config.vocab_size).masked_fill(~real, pad)
    return functools.partial(model.forward, input_ids=ids, attention_mask=real.long())


def _layers_around(attentions: list[nn.Module], module: nn.Module) -> list[nn.Module]:
    """The members of the outermost lists that hold attention, those without attention too."""
    if not attentions:
        raise CannotPackError("it makes no call through transformers' attention interface")

    def search(module: nn.Module) -> list[nn.Module]:
        if set(attentions).isdisjoint(module.modules()):
            return []
        if isinstance(module, nn.ModuleList):
            return list(module)
        return [layer for child in module.children() for layer in search(child)]

    if not (layers := search(module)):
        raise CannotPackError("its attention stands in no list of layers")
    return layers


def _probe_batch(model: nn.Module) -> Tensor:
    """Real tokens with no padding, with padding on the right, and on the left.

    Their number is a prime that divides none of the model's sizes, so that a dim of tokens can be told.
    """
    sizes = {size for parameter in model.parameters() for size in parameter.shape}
    tokens = next((prime for prime in _PRIMES if all(size % prime for size in sizes)), _PRIMES[-1])
    length = tokens // 2 - 1
    places = torch.arange(length, device=next(model.parameters()).device)
    return torch.stack([places >= 0, places < 7, places >= 2 * length + 7 - tokens])


@contextmanager
def _undisturbed(model: nn.Module) -> Iterator[Tensor]:
    """Gives the real tokens. Afterwards modes, buffers and random numbers are as before."""
    if elsewhere := {one.device.type for one in model.parameters()} - {"cpu", "cuda"}:
        raise CannotPackError(f"it has weights on the {min(elsewhere)} device, and not on the CPU or on CUDA")
    modes = [(module, module.training) for module in model.modules()]
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    try:
        with torch.no_grad(), torch.random.fork_rng(gpus), warnings.catch_warnings(), hooks.muted(model):
            warnings.simplefilter("ignore")
            _set_training(model, False)
            yield _probe_batch(model)
    except (CannotPackError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise CannotPackError(
            f"a small batch of tokens makes it raise {attempts.described(error)}"
        ) from error
    finally:
        for module, training in modes:
            module.training = training
        for module, name, buffer, before in buffers:
            setattr(module, name, buffer)
            if not (buffer.is_meta or torch.equal(buffer, before)):
                buffer.data.copy_(before)


def _check_same_results(packed: Any, padded: Any, real: Tensor, model: nn.Module) -> None:
    exact = real.is_cpu and not torch.is_autocast_enabled("cpu")
    exact &= all(parameter.itemsize >= 4 for parameter in model.parameters())
    for found, wanted in itertools.zip_longest(tensors_of(packed), tensors_of(padded)):
        if found is None or wanted is None or found.shape != wanted.shape:
            raise CannotPackError("on packed tokens it returns other shapes")
        if wanted.shape[:2] == real.shape:
            found, wanted = found[real], wanted[real]
        found, wanted = (one.double().nan_to_num(0, 0, 0) for one in (found, wanted))
        if (found - wanted).norm() > (_TOLERANCE if exact else _ROUGH_TOLERANCE) * wanted.norm():
            raise CannotPackError("on packed tokens it gives other results than on padded ones")


def _check_token_wise(layer: nn.Module, run: Callable[[Tensor], Any], tokens: Tensor) -> None:
    """`run` takes (1, rows, ...) through the layer, with each token attending to itself alone."""
    count = tokens.shape[1]
    half = (torch.randperm(count, generator=torch.Generator().manual_seed(0), device="cpu") % 2 == 0).to(
        tokens.device
    )
    try:
        for training, poisoned in itertools.product((False, True), (half, ~half)):
            _set_training(layer, training)
            spoilt = tokens.clone()
            spoilt[:, poisoned] = torch.nan
            with _CountingWatch(count) as watch:
                result = run(spoilt)
            if any(one[:, ~poisoned].isnan().any() for one in tensors_of(result)):
                how = " in training" if training else ""
                raise CannotPackError(f"its {type(layer).__name__} mixes tokens outside attention{how}")
            if watch.counter:
                raise CannotPackError(
                    f"its {type(layer).__name__} counts tokens by itself, with `{watch.counter}`, "
                    "and would count on across packed sequences"
                )
    finally:
        _set_training(layer, False)


class _ProbingRun(LayerRun):
    """Learns which tensors the layers get, and tries each layer on the way."""

    def _admit(self, name: Hashable, tensor: Tensor) -> None:
        self.known_arguments.add((name, tensor.dim()))

    def _run(self, layer: nn.Module, run: Callable[..., Any], args: tuple[Any, ...], kwargs: Keywords) -> Any:
        tokens = next(one for one in tensors_of((args, kwargs)) if one.is_floating_point())

        def alone(spoilt: Tensor) -> Any:
            def swap(value: Any) -> Any:
                if isinstance(value, PackedMask):
                    return LoneTokens(self.batch, None)
                if isinstance(value, PackedCache):
                    return value.unwritten()
                return spoilt if value is tokens else value

            return run(*map(swap, args), **{name: swap(value) for name, value in kwargs.items()})

        if (
            self.batch.key_rows is None
        ):  # A second attempt has another number of rows, and nothing new to show.
            _check_token_wise(layer, alone, tokens)
        return run(*args, **kwargs)


class _CountingWatch(TorchFunctionMode):
    """Follows numbers that depend on a token's place in the packed sequence, such as those of `arange`.

    They may serve to look rows up, as when experts sort their tokens, but must not enter the arithmetic.
    """

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.counter = ""
        self._counts: dict[int, tuple[Tensor, str]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Keywords | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name, inputs = getattr(func, "__name__", ""), list(tensors_of((args, kwargs)))
        looks_up = any(word in name for word in _LOOK_UPS) and inputs and self._is_by_token(inputs[0])
        sources = [
            self._counts[id(one)][1] for one in inputs[: 1 if looks_up else None] if id(one) in self._counts
        ]
        for made in tensors_of(result):
            if source := next(iter(sources), "") or (
                name if self._counts_anew(name, made, inputs, args, kwargs) else ""
            ):
                self._counts[id(made)] = made, source
                if made.is_floating_point():
                    self.counter = self.counter or source
        return result

    def _counts_anew(
        self, name: str, made: Tensor, inputs: list[Tensor], args: Any, kwargs: Keywords
    ) -> bool:
        if name in _SCANS:
            dim = argument(args, kwargs, 1, "dim")
            return made.dim() > 0 and isinstance(dim, int) and made.shape[dim] % self.tokens == 0
        if any(word in name for word in _ALIKE_FOR_ALL_TOKENS):
            return False
        return self.tokens in made.shape and not any(map(self._is_by_token, inputs))

    def _is_by_token(self, tensor: Tensor) -> bool:
        return any(size and size % self.tokens == 0 for size in tensor.shape)


def _set_training(model: nn.Module, training: bool) -> None:
    """Not by `train()`, which some modules take as their cue to merge weights."""
    for module in model.modules():
        module.training = training
