"""Plots of trade-off curves, privacy profiles and leakage.

They use no global Matplotlib state, so they need no display.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter, StrMethodFormatter

from leakbound._accounting.guarantee import Guarantee, enclosure_of, upper_epsilon
from leakbound._accounting.summary import Summary
from leakbound._numerics.bounds import percent_up, text_up
from leakbound._numerics.rounding import Floats
from leakbound._privacy_loss.curves.polygon import ONE, fixed
from leakbound._privacy_loss.facts import Facts

_INK, _FAINT, _MARK = "#1d5c8f", "#7a8490", "#b4441c"
_MOST_BARS, _MOST_LINES = 20, 8


def _axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.2, 3.7), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e4e7eb", linewidth=0.6)
    axes.set_axisbelow(True)
    return figure, axes


def _tprs(guarantee: Guarantee, fprs: Floats) -> Floats:
    curve = enclosure_of(guarantee).safe
    return np.array([1 - curve.miss(fixed(fpr)) / ONE for fpr in fprs.tolist()])


def tradeoff(guarantee: Guarantee) -> Figure:
    figure, axes = _axes("False-positive rate", "False-negative rate")
    fprs = np.linspace(0, 1, 400) ** 2
    fnrs = 1 - _tprs(guarantee, fprs)
    axes.fill_between(fprs, fnrs, color=_INK, alpha=0.08, label="Out of any attack's reach")
    axes.plot(fprs, fnrs, color=_INK, clip_on=False, label="Best attack")
    axes.plot([0, 1], [1, 0], color=_FAINT, linestyle="--", linewidth=1, label="Guessing")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="upper right", fontsize=9)
    return figure


def tradeoff_log(guarantee: Guarantee, summary: Summary) -> Figure:
    figure, axes = _axes("False-positive rate", "True-positive rate")
    fprs = np.geomspace(1e-6, 1, 200)
    axes.loglog(fprs, _tprs(guarantee, fprs), color=_INK, label="Best attack")
    axes.loglog(fprs, fprs, color=_FAINT, linestyle="--", linewidth=1, label="Guessing")
    for attack in summary.attacks:
        _mark(axes, attack.fpr, attack.tpr.upper, percent_up(attack.tpr.upper), offset=(-5, 4))
    axes.set(xlim=(1e-6, 1), ylim=(1e-6, 1.5), xticks=[1e-6, 1e-4, 1e-2, 1])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.4g}%"))
    axes.minorticks_off()
    axes.legend(frameon=False, loc="lower right", fontsize=9)
    return figure


def epsilon_delta(guarantee: Guarantee, summary: Summary) -> Figure:
    figure, axes = _axes("Delta", "Epsilon")
    delta, epsilon = summary.delta, summary.epsilon.upper
    smallest = min(1e-12, max(delta / 100, 1e-300)) if delta else 1e-12
    curve = enclosure_of(guarantee).safe
    # The curve is already at hand, but another route may be sharper, or reach a smaller delta.
    if smallest == 1e-12 and curve.epsilon(delta or smallest, 1) <= 1.01 * epsilon < 600:
        deltas = np.geomspace(smallest, 0.5, 240)
        epsilons = [curve.epsilon(at, 1) for at in deltas.tolist()]
    else:
        deltas = np.geomspace(smallest, 0.5, 24)
        epsilons = [upper_epsilon(guarantee, at) for at in deltas.tolist()]
    finite = np.isfinite(epsilons)
    # A chord could pass under the curve, and a step cannot.
    axes.plot(deltas[finite], np.array(epsilons)[finite], color=_INK, drawstyle="steps-post")
    if not finite.all():
        end = deltas[finite][0] if finite.any() else deltas[-1]
        axes.axvspan(smallest, end, color=_FAINT, alpha=0.15, label="No finite epsilon")
        axes.legend(frameon=False, loc="lower left", fontsize=9)
    if delta and epsilon < math.inf:
        _mark(axes, delta, epsilon, text_up(epsilon), offset=(6, 5))
    axes.set(xscale="log", xlim=(smallest, 1))
    axes.set_ylim(bottom=0)
    axes.minorticks_off()
    return figure


def steps(epsilons: Mapping[int, float], delta: float) -> Figure:
    figure, axes = _axes("Steps", f"Epsilon, at delta {delta:g}")
    figure.set_size_inches(5.6, 3)
    counts, values = np.array(list(epsilons), dtype=float), np.array(list(epsilons.values()))
    finite = np.isfinite(values)
    axes.plot(counts[finite], values[finite], ".-", color=_INK, linewidth=1, clip_on=False)
    if finite.all():
        _mark(axes, counts[-1], values[-1], text_up(values[-1]), offset=(-4, 6))
    else:
        start = counts[finite][-1]
        axes.axvspan(start, counts[-1], color=_FAINT, alpha=0.15, label="No finite epsilon")
        axes.legend(frameon=False, loc="upper right", fontsize=9)
    axes.set(xlim=(0, counts[-1]), ylim=(0, 1.12 * values[finite].max() or 1))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    if counts[-1] < 1e9:
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return figure


def parts(alone: Mapping[str, float], delta: float) -> Figure:
    """The largest parts, which come first in `alone`."""
    figure, axes = _axes(f"Epsilon alone, at delta {delta:g}", "")
    names, values = list(alone)[:_MOST_BARS], list(alone.values())[:_MOST_BARS]
    widths = [value if value < math.inf else 0 for value in values]
    bars = axes.barh(range(len(names)), widths, color=_INK)
    axes.bar_label(bars, [text_up(value, 3) for value in values], padding=3)
    labels = [name if len(name) <= 24 else name[:23] + "…" for name in names]
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    axes.invert_yaxis()
    axes.grid(visible=False, axis="y")
    return figure


def _mark(axes: Axes, x: float, y: float, text: str, offset: tuple[int, int]) -> None:
    axes.plot([x], [y], "o", color=_MARK, markersize=4, clip_on=False)
    side = "right" if offset[0] < 0 else "left"
    axes.annotate(text, (x, y), offset, textcoords="offset points", ha=side, color=_MARK, size=9)


def renyi(parts: Mapping[str, Facts]) -> Figure:
    figure, axes = _axes("Order", "Renyi divergence")
    for name, facts in list(parts.items())[:_MOST_LINES]:
        orders = np.geomspace(1.05, 256, 60)
        limits = np.array([facts.product.renyi_limit(order) for order in orders.tolist()])
        (line,) = axes.plot(orders, np.where(limits < math.inf, limits, np.nan))
        line.set_label(" " + _short(name))
    axes.set(xscale="log", xlim=(1, 256), xticks=[1, 4, 16, 64, 256])
    axes.set_yscale(
        "log" if any((np.asarray(line.get_ydata()) > 0).any() for line in axes.lines) else "linear"
    )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda order, _: f"{order:g}"))
    axes.minorticks_off()
    for text in axes.legend(frameon=False, loc="upper left", fontsize=9).get_texts():
        text.set_parse_math(False)
    return figure


def _short(name: str) -> str:
    """The page itself has the name in full, and in any script."""
    return name[:30].encode("ascii", "replace").decode().translate(dict.fromkeys(range(32), " "))


def by_order(orders: Sequence[float], lines: Mapping[str, Sequence[float]], unit: str) -> Figure:
    figure, axes = _axes("Order", f"Leakage, in {unit}")
    styles = ((_MARK, "-"), (_INK, "-"), (_INK, "--"))
    for (name, values), (color, style) in zip(lines.items(), styles, strict=True):
        axes.plot(orders, values, color=color, linestyle=style, label=name)
    axes.set(xscale="log", xlim=(orders[0], orders[-1]))
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda order, _: f"{order:g}"))
    axes.minorticks_off()
    axes.legend(frameon=False, fontsize=9)
    return figure


def heat_map(matrix: Floats) -> Figure:
    figure, axes = _axes("Output, by position", "Secret, by position")
    image = axes.imshow(matrix, cmap="Blues", vmin=0, aspect="auto")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(visible=False)
    figure.colorbar(image, label="Probability")
    return figure
