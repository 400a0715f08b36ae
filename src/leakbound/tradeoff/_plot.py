"""Trade-off curves on Matplotlib's axes. Matplotlib loads when one is first drawn."""

import base64
import io
from collections.abc import Callable
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from leakbound._core import checks, notebook
from leakbound._numerics.rounding import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GUESSING = "_guessing"
_NEAR_AN_END = np.geomspace(1e-7, 0.02, 40)
RATES: Floats = np.unique(np.concatenate([np.linspace(0, 1, 401), _NEAR_AN_END, 1 - _NEAR_AN_END]))
"""Chords between these are closer to a curve than a line is wide."""


def unit_square(ax: "Axes | None") -> "Axes":
    """These axes or else pyplot's current ones, labelled the first time that they are used."""
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()
    checks.instance("ax", ax, Axes, "Matplotlib axes, as from pyplot.subplots()")
    if not any(line.get_label() == _GUESSING for line in ax.lines):
        ax.plot([0, 1], [1, 0], color="#7a8490", linestyle=":", linewidth=1, label=_GUESSING)
        ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
        ax.set_xlabel(ax.get_xlabel() or "False-positive rate")
        ax.set_ylabel(ax.get_ylabel() or "False-negative rate")
    return ax


def with_legend(ax: "Axes") -> "Axes":
    if ax.get_legend_handles_labels()[1]:
        ax.legend(frameon=False, loc="upper right")
    return ax


def as_html(plot: Callable[["Axes"], object], caption: str) -> str:
    """For a notebook's cell. It leaves pyplot alone, and needs no display."""
    from matplotlib.figure import Figure

    figure, image = Figure(figsize=(3.6, 3.6), layout="constrained"), io.BytesIO()
    plot(figure.add_subplot())
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    picture = f'<img src="{source}" alt="{escape(caption)}">'
    return notebook.fragment(picture, notebook.paragraph(caption))
