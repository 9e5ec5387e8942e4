"""Puts unpadding into a model, by giving it and its layers subclasses of their own classes.

A subclass leaves parameters, hooks and config alone, follows a module into its copies and replicas, and
stands outside a layer's checkpointing. A *stack* is a module that takes a padding mask and runs the layers,
such as `BertModel`. The modules around it get its `Packed` result, and the outermost one fills that in.
"""

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from kernellab.interop.unpadding import attempts, encoder, hooks, probe, retries
from kernellab.interop.unpadding.layers import SCALARS, Keywords, LayerRun, call_layer, through_layers
from kernellab.interop.unpadding.packed import filled
from kernellab.interop.unpadding.packing import Batch, CannotPackError
from kernellab.runtime.compat.torch_state import in_transform

_STATE = "_unpadding"
_PADDED_OUTPUTS = ("output_attentions", "output_router_logits")
_is_compiling = torch.compiler.is_compiling
_probing = threading.RLock()


@dataclass
class _State:
    """What is known of an unpadded module. It is copied and pickled with the module."""

    history: attempts.History = field(default_factory=attempts.History)
    structure: list[int] = field(default_factory=list)
    """Which `forward` each of a stack's modules had when it was probed. Empty for a module around a stack."""
    refusal: str = ""
    """Why it failed the probe after a change to its modules."""
    known_arguments: set[Hashable] = field(default_factory=set)


def unpad(model: nn.Module) -> None:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unpad(model.module)
    before = [(module, type(module), vars(module).get(_STATE)) for module in model.modules()]
    try:
        if not _install(model):
            raise CannotPackError(
                "it holds neither an nn.TransformerEncoder nor a Hugging Face model "
                "that takes input_ids and an attention_mask"
            )
    except BaseException as error:
        for module, kind, state in before:
            if type(module) is not kind:
                module.__class__ = kind
            vars(module).pop(_STATE, None)
            vars(module).update({_STATE: state} if state else {})
        if isinstance(error, CannotPackError):
            message = f"unpad(): cannot serve this {type(model).__name__}, because {error}"
            raise ValueError(message) from error.__cause__
        raise
    return None


def _install(module: nn.Module) -> bool:
    """From the inside out. Gives whether the module is a stack, or holds one."""
    is_pretrained = isinstance(module, _of_transformers("modeling_utils", "PreTrainedModel"))
    takes = _parameters(type(module).forward)
    if isinstance(module, nn.Transformer) or (is_pretrained and "decoder_input_ids" in takes):
        part = "get_encoder()" if is_pretrained else "encoder"
        raise CannotPackError(
            f"its decoder reads the padded places of its encoder: try kl.unpad(model.{part})"
        )
    takes_tokens = is_pretrained and {"input_ids", "attention_mask"} <= set(takes)
    holds_stack = sum(map(_install, module.children())) > 0
    if not (holds_stack or takes_tokens or isinstance(module, nn.TransformerEncoder)):
        return False
    if "forward" in vars(module):
        raise CannotPackError("its forward was replaced, as by torch.compile or accelerate: unpad it first")
    if type(module).forward is not nn.Module.forward:
        vars(module)[_STATE] = state = _State() if holds_stack else _probe(module)
        _specialise(module, _model_class)
        if holds_stack and takes_tokens:
            state.history.always_read = probe.probe_head(module, _finished)
    return True


def _of_transformers(module: str, name: str) -> Any:
    """A class, or none. Whoever has an instance has imported its module."""
    return getattr(sys.modules.get(f"transformers.{module}"), name, ())


def _specialise(module: nn.Module, subclass_of: Callable[[type], type]) -> None:
    if getattr(module, "_made_by", None) is not subclass_of:
        module.__class__ = subclass_of(type(module))


def _subclass(base: type, made_by: Callable[[type], type], **members: Any) -> type:
    """It bears its base's name, which transformers saves in a config and looks things up by."""

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _restore, (made_by, base), self.__getstate__()

    members |= {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"__reduce_ex__": reduce, "_made_by": staticmethod(made_by)}
    return type(base.__name__, (base,), members)


def _restore(subclass_of: Callable[[type], type], base: type) -> Any:
    return object.__new__(subclass_of(base))


@functools.cache
def _layer_class(base: Any) -> type:
    def call(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling() or attempts.current.attempt is None:
            return base.__call__(self, *args, **kwargs)
        return call_layer(self, functools.partial(base.__call__, self), args, kwargs)

    return _subclass(base, _layer_class, __call__=call)


@functools.cache
def _model_class(base: Any) -> type:
    @functools.wraps(base.forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling() or _STATE not in vars(self):
            return base.forward(self, *args, **kwargs)
        run = functools.partial(_forward, self, base.forward)
        call: Callable[[], Any] = functools.partial(run, args, kwargs)
        if attempts.current.attempt is not None:
            return call()
        cache = _of_transformers("cache_utils", "Cache")
        if kwargs.get("use_cache") or any(isinstance(one, cache) for one in (*args, *kwargs.values())):
            return attempts.run_padded(call)
        if around := _around_stacks(self):
            call = retries.with_same_state(run, (args, kwargs), around)
        call = retries.with_same_random_numbers(call) if self.training else call
        kind = (len(args), *(name for name, value in kwargs.items() if value is not None))
        return attempts.run(functools.partial(_finished, call), vars(self)[_STATE].history, kind)

    return _subclass(base, _model_class, forward=forward)


def _finished(call: Callable[[], Any]) -> Any:
    result, attempt = call(), attempts.current.attempt
    if not (attempt and attempt.has_packed):
        return result
    if not all(torch.equal(*pair) for pair in attempt.slices):
        attempts.fail("it writes to a slice of the layers' result")
    return filled(result)


def _around_stacks(module: nn.Module) -> list[nn.Module]:
    """A program's own modules, and their parts. transformers' and torch's models keep no state."""
    state = vars(module).get(_STATE)
    if state and (state.structure or type(module).__module__.startswith("transformers.")):
        return []
    return [module, *(one for child in module.children() for one in _around_stacks(child))]


def _forward(model: Any, own: Callable[..., Any], args: tuple[Any, ...], kwargs: Keywords) -> Any:
    attempt, state = attempts.current.attempt, vars(model)[_STATE]
    call = functools.partial(own, model, *args, **kwargs)
    assert attempt is not None
    if attempt.layers is not None:
        return call()
    attempt.read_places |= state.history.always_read
    if not (attempt.may_pack and state.structure):
        return call()
    given = dict(zip(_parameters(own), args, strict=False)) | kwargs
    real = _real_tokens(model, given)
    if real is None or not 0 < int(real.count_nonzero()) < real.numel():
        return call()
    modules = _modules(model)
    if state.structure != _structure(modules):
        state = _probe_again(model, state)
    attempt.has_packed = True
    if state.refusal:
        raise CannotPackError(state.refusal)
    hooks.watch_hooks(modules[1:])
    batch = Batch(real, attempt.read_places)
    if isinstance(model, nn.TransformerEncoder):
        return encoder.run_encoder(model, given["src"], given.get("mask"), batch)
    shows_states = given.get("output_hidden_states") or getattr(model.config, "output_hidden_states", False)
    on_graph = bool(shows_states) and torch.is_grad_enabled()
    return through_layers(call, LayerRun(batch, state.known_arguments, on_graph))


@functools.cache
def _parameters(forward: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(forward).parameters)[1:]


def _real_tokens(model: Any, given: Keywords) -> Tensor | None:
    """(batch, length), or None for a call that is known beforehand to need its padding."""
    is_encoder = isinstance(model, nn.TransformerEncoder)
    mask = given.get("src_key_padding_mask" if is_encoder else "attention_mask")
    if type(mask) is not Tensor or mask.dim() != 2 or mask.requires_grad or not (mask.is_cpu or mask.is_cuda):
        return None
    if (
        torch.jit.is_tracing()
        or in_transform()
        or (mask.is_cuda and torch.cuda.is_current_stream_capturing())
    ):
        return None
    if is_encoder:
        lacks_mask = given.get("is_causal") and given.get("mask") is None
        return encoder.real_tokens(model, given["src"], mask) if "src" in given and not lacks_mask else None
    # An argument of any other type is a cache, or as good as one.
    if not all(isinstance(value, (Tensor, list, tuple, *SCALARS)) for value in given.values()):
        return None
    if any(given.get(name) or getattr(model.config, name, False) for name in _PADDED_OUTPUTS):
        return None
    tokens = given.get("inputs_embeds") if given.get("input_ids") is None else given["input_ids"]
    return mask != 0 if isinstance(tokens, Tensor) and tokens.shape[:2] == mask.shape else None


def _modules(model: nn.Module) -> list[nn.Module]:
    """As `modules()`, which spends most of its time on building their names."""
    modules = [model]
    for module in modules:
        modules += [child for child in module._modules.values() if child is not None]
    return modules


def _structure(modules: list[nn.Module]) -> list[int]:
    """A stack's own `forward` is ours. In another process the numbers differ, and it is probed again."""
    return [id(vars(module).get("forward") or type(module).forward) for module in modules[1:]]


def _probe(stack: nn.Module) -> _State:
    state = _State()
    if isinstance(stack, nn.TransformerEncoder):
        probe.probe_encoder(stack)
    else:
        adopt = functools.partial(_specialise, subclass_of=_layer_class)
        state.history.always_read = probe.probe_stack(stack, adopt, state.known_arguments)
    state.structure = _structure(_modules(stack))
    return state


def _probe_again(stack: nn.Module, old: _State) -> _State:
    """Its modules have changed, as when adapters are added."""
    with _probing:
        if vars(stack)[_STATE] is old:
            try:
                vars(stack)[_STATE] = _probe(stack)
            except CannotPackError as error:
                vars(stack)[_STATE] = _State(structure=_structure(_modules(stack)), refusal=str(error))
        return vars(stack)[_STATE]
