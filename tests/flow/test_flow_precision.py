"""Probabilities in less than double precision or too small for it, and infinite distances."""

import math

import mpmath as mp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import channels
import leakbound as lb
from leakbound import flow


def softmax(shape, dtype):
    weights = np.exp(np.random.default_rng(0).normal(size=shape)).astype(dtype)
    return weights / weights.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("size", [5, 10, 1000])
@pytest.mark.parametrize(
    "form",
    [np.asarray, list, np.ndarray.tolist, pd.Series, pl.Series, lambda p: dict(enumerate(p))],
)
def test_a_float32_prior_is_divided_by_its_sum(size, form):
    prior, channel = softmax(size, np.float32), flow.Channel(np.eye(size))
    exact = prior.astype(float) / math.fsum(prior)
    assert abs(math.fsum(prior) - 1) > 1e-9
    assert flow.leakage(channel, form(prior)) == pytest.approx(-math.log(exact.max()), abs=1e-13)


@pytest.mark.parametrize(
    ("dtype", "form"),
    [
        (np.float32, np.asarray),
        (np.float32, pd.DataFrame),
        (np.float32, pl.DataFrame),
        (np.float16, np.asarray),
    ],
)
def test_the_rows_of_a_channel_are_divided_by_their_sums(dtype, form):
    rows = softmax((20, 50), dtype)
    exact = rows.astype(float) / rows.astype(float).sum(axis=1, keepdims=True)
    assert flow.Channel(form(rows)).matrix == pytest.approx(exact, abs=1e-15)


def test_float32_gains_are_taken_exactly():
    gains = softmax((4, 3), np.float32)
    assert flow.Gain(gains).matrix.tolist() == gains.tolist()


@pytest.mark.parametrize(
    "row",
    [np.float32([0.5, 0.49999]), np.float16([0.5, 0.49]), [0.5, 0.50000001], [0.5, 0.5 - 2**-11]],
)
def test_a_sum_that_is_off_in_its_own_precision_is_refused(row):
    with pytest.raises(lb.LeakboundError, match="must sum to 1"):
        flow.leakage(flow.Channel(np.eye(2)), row)
    with pytest.raises(lb.LeakboundError, match="not 1"):
        flow.Channel(np.array([row]))


@pytest.mark.parametrize("limit", [0, 0.1, math.log(3), 5])
def test_groups_that_are_infinitely_far_apart_are_designed_apart(limit):
    groups = np.array([0, 0, 1, 1, 1, 2])
    distances = np.where(groups[:, None] == groups, 1 - np.eye(6), math.inf)
    metric = flow.LocalDP(metric=distances)
    best = flow.design(flow.Loss(1 - np.eye(6)), measure=metric, limit=limit)
    # Randomized response is the best within each group.
    least = sum(size * (size - 1) / (math.exp(limit) + size - 1) for size in (2, 3, 1)) / 6
    assert best.loss.lower <= least <= best.loss.upper <= least + 1e-8
    assert flow.capacity(best.channel, metric).upper <= limit


def test_secrets_that_are_all_infinitely_far_apart_may_be_told():
    metric = flow.LocalDP(metric=[[0, math.inf], [math.inf, 0]])
    best = flow.design(flow.Loss([[0, 1], [1, 0]]), measure=metric, limit=1)
    assert (best.channel.matrix.tolist(), best.leakage) == ([[1, 0], [0, 1]], 0)
    assert flow.leakage(best.channel, measure=metric) == 0


@pytest.mark.parametrize("distance", [math.nan, -math.inf, 0])
def test_a_distance_must_still_be_positive(distance):
    with pytest.raises(lb.LeakboundError, match="row 1"):
        flow.LocalDP(metric=[[0, distance], [distance, 0]])


FAINT, RARE = flow.Channel([[1e-200, 1], [1, 1e-200]]), [1e-200, 1]


@pytest.mark.parametrize("order", [0.0005, 0.001, 0.003, 0.01, 0.05])
def test_a_posterior_that_underflows_counts_at_a_small_order(order):
    power = 1 - 1 / order
    arimoto = float(channels.sibson(FAINT, np.power(RARE, order), order))
    sibson = float(channels.sibson(FAINT, RARE, order))
    for measure, expected in (
        (flow.Arimoto(order=order), arimoto),
        (flow.SoftGuess(mean=flow.PowerMean(power)), arimoto),
        (flow.Sibson(order=order), sibson),
        (flow.InformationGain(mean=flow.ExponentialMean(power)), sibson),
    ):
        assert flow.leakage(FAINT, RARE, measure) == pytest.approx(expected, abs=1e-12)
    before, after = (mp.mpf(10) ** (-digits * order) for digits in (200, 400))
    fall = float(mp.log((1 + before) / (1 + after)) / (1 - order))
    assert flow.pointwise_leakage(FAINT, RARE, flow.Arimoto(order=order))[0] == pytest.approx(fall)
    guess = flow.vulnerability(FAINT, RARE, flow.Arimoto(order=order)).strategy[0]
    assert guess[0] == pytest.approx(float(after / (1 + after)))


def test_a_probability_that_underflows_counts_under_a_steep_mean():
    steep = flow.PowerMean(1000)
    inner = flow.Gain([[1, 0]], mean=steep)
    assert flow.pointwise_leakage(FAINT, RARE, inner)[0] == pytest.approx(-0.2 * math.log(10))
    rare = flow.Channel([[1, 1e-200], [1, 0]])
    outer = flow.Gain([[1, 0]], outer_mean=steep)
    assert flow.vulnerability(rare, RARE, outer).posterior == pytest.approx(10**-0.4)
