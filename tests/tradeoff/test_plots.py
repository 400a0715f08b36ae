"""Curves and bands on Matplotlib's axes, and in a notebook."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import leakbound as lb
from leakbound import tradeoff

STEP = tradeoff.approx_dp(epsilon=0.1)


def test_curves_are_overlaid_with_their_corners():
    ax = Figure().add_subplot(xlabel="Type I error")
    assert tradeoff.gaussian(mu=1).plot(ax) is ax
    assert ax.get_legend() is None
    tradeoff.approx_dp(epsilon=3, delta=0.1).plot(ax, label="level", color="red")
    _guessing, smooth, cornered = ax.lines
    fprs = np.linspace(0, 1, 5001)
    expected = stats.norm.cdf(stats.norm.isf(fprs) - 1)
    assert np.interp(fprs, *smooth.get_data()) == pytest.approx(expected, abs=1e-4)
    expected = np.maximum(0.9 - np.exp(3) * fprs, np.exp(-3) * (0.9 - fprs)).clip(0)
    assert np.interp(fprs, *cornered.get_data()) == pytest.approx(expected, abs=1e-12)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["level"]
    assert (cornered.get_color(), ax.get_xlabel()) == ("red", "Type I error")
    with pytest.raises(lb.LeakboundError, match="ax must be Matplotlib axes"):
        STEP.plot(Figure())


def test_the_band_takes_arrays_and_holds_the_composition():
    band, fprs = tradeoff.berry_esseen((STEP, 100)), np.linspace(0, 1, 12).reshape(3, 4)
    found, exact = band(fprs), STEP.power(100)(fprs)
    assert (found.lower <= exact).all()
    assert (exact <= found.upper).all()
    mu, gamma, fpr = 20 * np.sinh(0.05), 0.056 * np.cosh(0.1) / np.cosh(0.05), fprs[1, 0]
    expected = [stats.norm.cdf(stats.norm.isf(fpr + at) - mu) - at for at in (gamma, -gamma)]
    assert [found.lower[1, 0], found.upper[1, 0]] == pytest.approx(expected, abs=1e-6)
    assert [band(fpr).lower, band(fpr).upper] == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_with_no_axes_they_share_the_current_ones_of_pyplot():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure, band = pyplot.figure(), tradeoff.berry_esseen((STEP, 100))
    ax = band.plot(label="band")
    assert STEP.power(100).plot() is ax is figure.axes[0]
    (shape,) = ax.collections[0].get_paths()
    assert shape.contains_point((0.3, STEP.power(100)(0.3)))
    assert not shape.contains_point((0.3, band(0.3).lower - 0.01))
    pyplot.close(figure)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shown", "caption"),
    [
        (tradeoff.gaussian(mu=1), "tradeoff.gaussian(mu=1.0)"),
        (tradeoff.berry_esseen((STEP, 100)), "Berry-Esseen band: mu [1.0004, 1.0005]"),
    ],
)
def test_a_notebook_gets_a_picture_and_a_caption(shown, caption):
    html = shown._repr_html_()
    (picture,) = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', html)
    assert ElementTree.fromstring(base64.b64decode(picture)).tag.endswith("svg")
    assert caption in html
