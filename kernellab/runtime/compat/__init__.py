"""Every private name of torch, Triton and Numba that we use.

Any release may rename one. That then costs a fallback's slower way, or else the one feature that needs the
name, which says what to install. Nothing here raises while it is imported.
"""

import pkgutil
from typing import Any, NoReturn

_TESTED = {"torch": "torch>=2.10,<2.17", "triton": "triton>=3.6,<3.10", "numba": "numba<0.69"}


class MissingInternalError(NotImplementedError):
    """The installed torch, Triton or Numba lacks a private name that a feature needs."""


class Missing:
    """Stands in for a name that was not found. It is false, and raises when it is used."""

    def __init__(self, name: str, feature: str) -> None:
        library = name.replace(":", ".").partition(".")[0]
        self._message = (
            f"{feature} needs {name.replace(':', '.')}, which the installed {library} does not have. "
            f'Install a version that kernellab was tested with: pip install "{_TESTED[library]}"'
        )

    def __bool__(self) -> bool:
        return False

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise MissingInternalError(self._message)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else MissingInternalError(self._message)


def private(name: str, feature: str = "kernellab") -> Any:
    """The object called `module:attribute`, or a `Missing`. `private(...) or fallback` gives a way round."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return Missing(name, feature)
