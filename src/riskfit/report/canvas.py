"""What every figure shares. Figures are made without pyplot, so none is kept alive or changes the user's settings."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from riskfit.data.files.writing import atomic_path
from riskfit.errors import choice, inert

BLUE, ORANGE, GREEN, GREY = "#1f63a8", "#d9711a", "#2a8a62", "#7b8088"
COLOURS = (BLUE, ORANGE, GREEN, "#a23b72", GREY)


class Picture(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def panels(count: int = 1, *, across: int = 3, width: float = 6.4, height: float = 3.6) -> tuple[Figure, list[Any]]:
    across = min(across, count)
    down = -(-count // across)
    if across > 1:
        width *= 0.6 * across
    if down > 1:
        height *= 0.8 * down
    figure = Picture((width, height), layout="constrained")
    axes = [figure.add_subplot(down, across, at + 1) for at in range(count)]
    for own in axes:
        own.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: object, most: int = 44) -> str:
    """The user's text, shortened, with no dollar sign left for Matplotlib to read as mathematics."""
    shown = inert(str(text))
    if len(shown) > most:
        shown = f"{shown[: most // 2]}…{shown[1 - most // 2 :]}"
    return shown.replace("$", r"\$")


def label(axes: Any, title: str, x: str = "", y: str = "", *, below: bool = False) -> None:
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=x, ylabel=y)
    if below:
        axes.figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    elif axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize=9)


def intervals(axes: Any, names: Any, value: Any, low: Any, high: Any, colours: Any = BLUE) -> None:
    """A dot and a line for each name, the first at the top."""
    places = range(len(names))
    axes.hlines(places, low, high, colors=colours, linewidth=2)
    axes.scatter(value, places, color=colours, zorder=3)
    axes.set_yticks(places, [literal(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="x", alpha=0.25)


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    kind = choice("kind of image", Path(path).suffix.lstrip("."), ["png", "svg", "pdf"])
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=110)
