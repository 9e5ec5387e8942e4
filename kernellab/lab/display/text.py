"""Numbers and names as text and as HTML."""

from html import escape

from kernellab.runtime.report import printable

# In ems of the text around a listing.
_LETTER_WIDTH, _LISTING_MARGINS = 0.61, 1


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


def html_listing(text: str) -> str:
    """Long lines scroll. JupyterLab would break them, also within a word."""
    return f'<pre style="white-space:pre;overflow:auto">{escape(text)}</pre>'


def markdown_listing(code: str) -> str:
    """Python code in a box as wide as its longest line, for the same reason."""
    fence = "```"
    while fence in code:
        fence += "`"
    width = _LISTING_MARGINS + _LETTER_WIDTH * max(map(len, code.split("\n")))
    return f'<div style="min-width:{width:.0f}em">\n\n{fence}python\n{code}\n{fence}\n\n</div>'
