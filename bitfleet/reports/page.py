"""One HTML page that needs no other file, no script and no network. All text is escaped."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from bitfleet._edge.files import write_atomically

COLOURS = ("#0b6aa8", "#d9661f", "#1b9e77", "#8a5cb8", "#c9a227", "#6b7280")

_PLOT_STYLE: dict[Any, object] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#9aa3af",
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9.5,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, so labels in any script get a font
    "svg.hashsalt": "bitfleet",
    "text.parse_math": False,  # a label's dollar signs are not TeX
}

_CSS = """
body { margin: 0; background: #f4f6f8; color: #1c2430; font: 15px/1.55 system-ui, sans-serif }
main { max-width: 880px; margin: 24px auto; padding: 28px 36px 40px; background: #fff; border-radius: 10px;
       box-shadow: 0 1px 4px #0002; overflow-wrap: break-word }
h1 { margin: 0; font-size: 26px }
h2 { margin: 36px 0 8px; padding-top: 16px; border-top: 1px solid #e3e7ec; font-size: 19px }
h3 { margin: 22px 0 0; font-size: 16px }
.quiet, figcaption, .tiles span { color: #5a6575 }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(130px, 1fr)); gap: 10px; margin: 18px 0 }
.tiles div { padding: 10px 14px; background: #eef4f9; border-radius: 8px }
.tiles b { display: block; font-size: 23px; color: #0b5a8e }
.tiles span, figcaption { font-size: 13px }
.wide { overflow-x: auto; margin: 14px 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: 4px 12px; text-align: right; border-bottom: 1px solid #e3e7ec }
th { color: #5a6575; font-weight: 600; vertical-align: bottom }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
figure { margin: 16px 0 }
img { max-width: 100% }
@media (max-width: 640px) { main { margin: 0; padding: 16px; border-radius: 0 } }
@media print { body { background: none } main { box-shadow: none } figure, table { break-inside: avoid } }
"""


class Page:
    """A report, built from top to bottom."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title = title
        self._parts = [_element("h1", title), f'<p class="quiet">{escape(subtitle)}</p>']

    def heading(self, text: str) -> None:
        self._parts.append(_element("h2", text))

    def subheading(self, text: str) -> None:
        self._parts.append(_element("h3", text))

    def text(self, text: str) -> None:
        self._parts.append(_element("p", text))

    def bullets(self, lines: Iterable[str]) -> None:
        self._parts.append("<ul>" + "".join(_element("li", line) for line in lines) + "</ul>")

    def tiles(self, figures: Iterable[tuple[str, object]]) -> None:
        """Headline figures, each as (caption, value)."""
        tiles = "".join(f"<div>{_element('b', value)}{_element('span', caption)}</div>" for caption, value in figures)
        self._parts.append(f'<div class="tiles">{tiles}</div>')

    def table(self, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
        body = _row("th", header) + "".join(_row("td", row) for row in rows)
        self._parts.append(f'<div class="wide"><table>{body}</table></div>')

    @contextmanager
    def plot(self, caption: str, size: tuple[float, float] = (7, 3)) -> Iterator[Axes]:
        """Axes to draw on, with `size` in inches. The plot is added to the page when the block ends."""
        with self.plots(caption, size, 1, 1) as grid:
            yield grid[0][0]

    @contextmanager
    def plots(self, caption: str, size: tuple[float, float], rows: int, columns: int) -> Iterator[list[list[Axes]]]:
        """A grid of axes in one figure."""
        with mpl.rc_context(_PLOT_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=size, layout="constrained")
            yield figure.subplots(rows, columns, squeeze=False).tolist()
            drawing = io.BytesIO()
            figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
        source = "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
        image = f'<img alt="{escape(caption)}" src="{source}">'
        self._parts.append(f"<figure>{image}{_element('figcaption', caption)}</figure>")

    def html(self) -> str:
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"{_element('title', self._title)}<style>{_CSS}</style></head>\n"
            "<body><main>\n" + "\n".join(self._parts) + "\n</main></body></html>\n"
        )

    def write(self, path: str | Path) -> None:
        write_atomically(path, self.html().encode(errors="replace"))


def axis_label(name: object) -> str:
    """A name that fits an axis. SVG cannot hold control characters."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= 24 else f"{text[:11]}…{text[-12:]}"


def _element(tag: str, content: object) -> str:
    return f"<{tag}>{escape(str(content))}</{tag}>"


def _row(tag: str, cells: Iterable[object]) -> str:
    return "<tr>" + "".join(_element(tag, cell) for cell in cells) + "</tr>\n"
