"""`triton.jit`, and the decorators that choose a kernel's constants."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernellab.runtime.executor import launching, program
from kernellab.runtime.executor.rewriting import rewritten
from kernellab.runtime.gpu.launches import first_config, launch_of


class _Launchable:
    run: Callable[..., None]

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *arguments, **keywords: self.run(*arguments, grid=grid, warmup=False, **keywords)


class JITFunction(_Launchable):
    def __init__(self, fn: Any, do_not_specialize: Sequence[str | int] | None = None, **options: Any) -> None:
        self.fn, self.__name__, self.__doc__, self.__module__ = fn, fn.__name__, fn.__doc__, fn.__module__
        self.arg_names = list(inspect.signature(fn).parameters)
        self.general = {self.arg_names[at] if isinstance(at, int) else at for at in do_not_specialize or ()}
        """The arguments that stay run-time values even if they are 1."""

    @functools.cached_property
    def body(self) -> Callable[..., Any]:
        return rewritten(self.fn)

    def run(self, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
        launching.start(launch_of(self, grid, arguments, keywords))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if program.running.get() is None:
            raise RuntimeError(f"a kernel is launched with a grid, as in {self.__name__}[grid](...)")
        return self.body(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"JITFunction({self.fn.__module__}:{self.fn.__qualname__})"


def jit(fn: Any = None, **options: Any) -> Any:
    return functools.partial(JITFunction, **options) if fn is None else JITFunction(fn, **options)


def constexpr_function(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Plain Python that a kernel may call on constants."""
    return functools.partial(fn)


@dataclass(eq=False)
class Config:
    kwargs: Mapping[str, Any]
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    pre_hook: Callable[..., None] | None = None

    def all_kwargs(self) -> dict[str, Any]:
        return {**self.kwargs, "num_warps": self.num_warps, "num_stages": self.num_stages}


class Autotuner(_Launchable):
    """Nothing is timed here, so a launch takes the first configuration. The checker tries them all."""

    def __init__(
        self,
        fn: Any,
        configs: Sequence[Config],
        key: Sequence[str],
        prune_configs_by: Mapping[str, Any] | None = None,
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        self.fn, self.arg_names, self.configs, self.keys = fn, fn.arg_names, configs or [Config({})], key
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.pre_hook = options.get("pre_hook") or self._prepare
        self.post_hook = options.get("post_hook") or self._restore
        self.best_config = self.configs[0]
        self.nargs: dict[str, Any] = {}
        self._prune = (prune_configs_by or {}).get("early_config_prune")
        self._copies: dict[str, Any] = {}

    def prune_configs(self, keywords: Mapping[str, Any]) -> Sequence[Config]:
        return self._prune(self.configs, self.nargs, **keywords) if self._prune else self.configs

    def run(self, *arguments: Any, **keywords: Any) -> None:
        (launching.tuning.get() or first_config)(self, arguments, keywords)

    def _prepare(self, named: Mapping[str, Any], reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            named[name].zero_()
        self._copies = {} if reset_only else {name: named[name].clone() for name in self.restore_value}

    def _restore(self, named: Mapping[str, Any], exception: Any) -> None:
        for name, values in self._copies.items():
            named[name].copy_(values)


def autotune(*arguments: Any, **keywords: Any) -> Callable[[Any], Autotuner]:
    return lambda fn: Autotuner(fn, *arguments, **keywords)


class Heuristics(_Launchable):
    def __init__(self, fn: Any, values: Mapping[str, Callable[..., Any]]) -> None:
        self.fn, self.arg_names, self.values = fn, fn.arg_names, values

    def run(self, *arguments: Any, **keywords: Any) -> None:
        for name, choose in self.values.items():
            keywords[name] = choose({**dict(zip(self.arg_names, arguments, strict=False)), **keywords})
        self.fn.run(*arguments, **keywords)


def heuristics(values: Mapping[str, Callable[..., Any]]) -> Callable[[Any], Heuristics]:
    return lambda fn: Heuristics(fn, values)
