"""Numbers and names as text and as HTML."""

from html import escape

from kernellab.runtime.report import printable


def figure(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{figure(count)} {unit}"
        count /= 1000
    return f"{figure(count)} TB"


def html(text: object) -> str:
    return escape(printable(str(text)))


def html_block(body: str) -> str:
    """Jupyter would otherwise typeset whatever stands between two dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
