"""Capacities against closed forms and brute force; refinement and design by their witnesses."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest

import channels
import leakbound as lb
from channels import ORDERS, SURVEY, grid_of_priors, random_case, random_rows
from leakbound import flow
from leakbound.flow._measures.base import BeliefMeasure
from leakbound.flow._solvers import branch_and_bound, prior_search, strategies

pytestmark = pytest.mark.filterwarnings("ignore::leakbound.WideBoundsWarning")


def near(value, error=1e-9):
    return pytest.approx(value, abs=error)


@pytest.mark.parametrize("order", ORDERS[1:-1])
def test_a_symmetric_channel_s_capacity_is_bracketed_in_high_precision(order):
    for row in ([0.5, 0.25, 0.125, 0.125], [1 - 2**-40, 2**-40, 0], [0.5 + 2**-20, 0.5 - 2**-20]):
        channel = flow.Channel([np.roll(row, shift) for shift in range(len(row))])
        found = flow.capacity(channel, flow.Sibson(order=order))
        assert found.lower <= channels.sibson(channel, np.ones(len(row)), order) <= found.upper
        assert found.upper - found.lower <= 1e-9


def test_the_z_channel_has_its_textbook_capacity():
    found = flow.capacity(flow.Channel([[1, 0], [0.5, 0.5]]), flow.Shannon(), tolerance=1e-12)
    assert found.lower <= mp.log(mp.mpf(5) / 4) <= found.upper <= found.lower + 1e-12
    assert found.prior == near([0.6, 0.4], 1e-6)


@pytest.mark.parametrize("shape", [(3, 7), (12, 4), (30, 30), (400, 12), (250, 300)])
@pytest.mark.parametrize("zeros", [0, 0.7])
def test_a_renyi_capacity_is_tight_attained_and_rises_with_the_order(shape, zeros):
    channel = flow.Channel(random_rows(np.random.default_rng(1), *shape, zeros))
    before = 0
    for order in ORDERS if shape[1] < 100 else (0.5, 1, 2):
        found = flow.capacity(channel, flow.Sibson(order=order))
        assert before <= found.upper <= found.lower + 1e-9
        assert flow.leakage(channel, found.prior, flow.Sibson(order=order)) == near(found.lower)
        before = found.lower


def forms():
    gains = [[1, 0.2, 0], [0.1, 0.9, 0.3], [0.5, 0.5, 0.6]]
    measures = [
        flow.Bayes(),
        flow.Bayes(tries=2),
        flow.Guessing(),
        flow.Shannon(),
        flow.Arimoto(order=0),
        flow.Arimoto(order=0.5),
        flow.Sibson(order=3),
        flow.AlphaBeta(alpha=3, beta=2),
        flow.Lift(),
        flow.Gain(gains),
        flow.Loss(np.add(gains, 0.1)),
        flow.Gain(np.add(gains, 0.1), mean=flow.PowerMean(0)),
        flow.SoftGuess(mean=flow.PowerMean(2)),
        flow.InformationGain(mean=flow.ExponentialMean(0.5), outer_mean=flow.PowerMean(2)),
    ]
    for measure, additive, worst_case in itertools.product(measures, (False, True), (False, True)):
        yield measure, {"additive": additive, "worst_case": worst_case}
    yield flow.AnyGain(), {}
    yield flow.AnyGain(), {"additive": True}
    yield flow.AnyGain(span=True), {"additive": True}
    yield flow.LocalDP(order=0.5), {}
    yield flow.LocalDP(metric=[[0, 1, 3], [1, 0, 2], [3, 2, 0]]), {}


@pytest.mark.parametrize(("measure", "form"), list(forms()), ids=repr)
@pytest.mark.slow
def test_every_capacity_bounds_a_grid_of_priors_and_is_attained(measure, form, monkeypatch):
    monkeypatch.setattr(BeliefMeasure, "_evaluations", lambda *_: 300)
    channel = flow.Channel([[0.6, 0.3, 0.1], [0.15, 0.45, 0.4], [0.3, 0.05, 0.65]])
    found = flow.capacity(channel, measure, **form)
    best = max(flow.leakage(channel, prior, measure, **form) for prior in grid_of_priors(3, 12))
    assert best - 1e-9 <= found.lower
    assert best <= found.upper <= 1.01 * found.lower + 1e-9
    assert flow.leakage(channel, found.prior, measure, **form) == near(found.lower)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("additive", [False, True])
def test_a_small_gain_s_capacity_is_exact_and_a_search_stays_within_it(seed, additive, monkeypatch):
    _, channel, prior = random_case(seed, most=4)
    identity = flow.Gain(np.eye(len(prior)))
    exact = flow.capacity(channel, identity, additive=additive)
    assert (exact.lower, exact.upper) == near([flow.capacity(channel, additive=additive).upper] * 2)
    monkeypatch.setattr(strategies, "_MOST_STRATEGY_ENTRIES", 2 * len(prior) ** 2)
    monkeypatch.setattr(branch_and_bound, "MOST_SECRETS", 0)
    monkeypatch.setattr(prior_search, "_MOST_SUBSET_ENTRIES", 0)
    monkeypatch.setattr(BeliefMeasure, "_evaluations", lambda *_: 40)
    for measure in (identity, flow.Bayes()):
        searched = flow.capacity(channel, measure, additive=additive)
        assert 0.8 * exact.lower <= searched.lower <= exact.upper <= searched.upper + 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_the_capacity_for_errors_is_that_of_bayes_security(seed):
    _, channel, prior = random_case(seed, zeros=0, most=4)
    distance = np.abs(channel.matrix[:, None] - channel.matrix).sum(axis=2).max() / 2
    found = flow.capacity(channel, flow.Loss(1 - np.eye(len(prior))))
    assert (found.lower, found.upper) == near([-math.log1p(-distance)] * 2)


def test_a_hard_capacity_warns_that_it_is_wide():
    channel = flow.Channel(random_rows(np.random.default_rng(0), 45, 3))
    with pytest.warns(lb.WideBoundsWarning, match="wider than 1e-09"):
        flow.capacity(channel, flow.Bayes(tries=2), additive=True)


@pytest.mark.parametrize(("alpha", "beta"), [(4, 2), (1.5, 1.2), (2, 5), (3, 3), (50, 1.01)])
@pytest.mark.parametrize("seed", range(3))
def test_maximal_alpha_beta_leakage_is_the_best_of_a_grid(alpha, beta, seed):
    rows = random_rows(np.random.default_rng(seed), 3, 4)
    norms = (grid_of_priors(3, 200) @ rows**alpha) ** (beta / alpha)
    best = math.log((norms @ (rows ** (1 - beta)).T).max()) * alpha / (alpha - 1) / beta
    found = flow.maximal_leakage(flow.Channel(rows), alpha=alpha, beta=beta)
    assert best <= found.upper <= min(best + 1e-3, found.lower + 1e-9)


@pytest.mark.parametrize("order", [0, 0.5, 0.99, 1, 2, 300])
@pytest.mark.parametrize("seed", range(4))
@mp.workdps(60)
def test_local_renyi_dp_is_bracketed_in_high_precision(order, seed):
    _, channel, _ = random_case(seed)
    tilt = mp.mpf(order) - 1 or mp.mpf(10) ** -30

    def divergence(first, second):
        pairs = [(p, q) for p, q in zip(first, second, strict=True) if p]
        if tilt > 0 and not all(q for _, q in pairs):
            return mp.inf
        return mp.log(mp.fsum(p * (p / q) ** tilt for p, q in pairs if q)) / tilt

    value = max(
        itertools.starmap(divergence, itertools.permutations(channels.exact(channel.matrix), 2))
    )
    found = flow.capacity(channel, flow.LocalDP(order=order))
    assert found.lower - 1e-25 <= value <= found.upper <= found.lower + 1e-9


@pytest.mark.parametrize("seed", range(20))
def test_a_post_processing_refines_in_every_sense(seed):
    random, original, _ = random_case(seed, most=7)
    candidate = original.cascade(flow.Channel(random_rows(random, len(original.outputs), 4, 0.5)))
    found = flow.refines(candidate, original)
    assert original.cascade(found.witness).matrix == near(candidate.matrix)
    assert flow.refines(candidate, original, sense="worst_case")
    assert flow.refines(candidate, original, sense="privacy")


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("step", [1e-4, 1e-8])
def test_a_small_step_in_the_leaking_direction_is_no_refinement(seed, step):
    _, original, _ = random_case(seed, zeros=0, most=7)
    rows = original.matrix.copy()
    column = (rows.max(axis=0) / rows.min(axis=0)).argmax()
    row = rows[:, column].argmax()
    rows[row] += step * (np.eye(rows.shape[1])[column] - rows[row])
    candidate = flow.Channel(rows)
    for sense in ("average", "worst_case"):
        found = flow.refines(candidate, original, sense=sense)
        assert found.verdict == "no"
        more, less = (
            flow.leakage(one, None, found.witness, additive=True, worst_case=sense != "average")
            for one in (candidate, original)
        )
        assert more - less == pytest.approx(found.gap, rel=1e-3)
    assert flow.refines(candidate, original, sense="privacy").verdict == "no"


def test_each_sense_is_weaker_than_the_last():
    def verdicts(candidate, original):
        pair = flow.Channel(candidate), flow.Channel(original)
        return [
            flow.refines(*pair, sense=sense).verdict
            for sense in ("average", "worst_case", "privacy")
        ]

    rarely_tells = [[0.1, 0.9, 0], [0, 0.9, 0.1]]
    assert verdicts(SURVEY.matrix, rarely_tells) == ["no", "yes", "yes"]
    one_from_two = [[0.8, 0.2], [0.2, 0.8], [0.2, 0.8]]
    each_two_from_one = [[1 / 9, 4 / 9, 4 / 9], [4 / 9, 1 / 9, 4 / 9], [4 / 9, 4 / 9, 1 / 9]]
    assert verdicts(one_from_two, each_two_from_one) == ["no", "no", "yes"]


def test_a_refinement_with_no_witness_is_undecided_and_false(monkeypatch):
    monkeypatch.setattr("leakbound.flow._refinement._MOST_PROGRAM_ENTRIES", 0)
    wide = flow.Channel([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]])
    found = flow.refines(wide.cascade(flow.Channel([[1, 0], [0, 1], [0, 1]])), wide)
    assert (found.verdict, bool(found), found.witness) == ("undecided", False, None)


@pytest.mark.parametrize("epsilon", [0, 1e-6, 0.5, 3, 30, 1000])
def test_randomized_response_is_the_best_design_for_errors(epsilon):
    best = flow.design(flow.Loss(1 - np.eye(4)), limit=epsilon)
    expected = 3 * math.exp(-epsilon) / (1 + 3 * math.exp(-epsilon))
    assert best.loss.lower <= expected <= best.loss.upper <= best.loss.lower + 1e-9
    assert flow.capacity(best.channel, flow.LocalDP()).lower <= best.leakage <= epsilon


@pytest.mark.parametrize("seed", range(4))
def test_the_geometric_channel_is_the_best_design_for_counts(seed):
    prior, places = random_rows(np.random.default_rng(seed), 1, 7)[0], np.arange(7)
    distance = np.abs(places[:, None] - places)
    loss, metric = flow.Loss(distance ** (seed + 1)), flow.LocalDP(metric=distance)
    best = flow.design(loss, prior, metric, limit=0.8)
    expected = flow.vulnerability(flow.geometric(epsilon=0.8, categories=7), prior, loss).posterior
    assert best.loss.lower <= expected <= best.loss.upper <= best.loss.lower + 1e-7
    assert flow.capacity(best.channel, metric).upper <= 0.8


@pytest.mark.parametrize(
    "measure", [flow.Bayes(), flow.AnyGain(), flow.Lift(), flow.Gain([[2, 0.5], [0, 1]])], ids=repr
)
def test_a_design_under_a_leakage_limit_is_the_best_of_a_grid(measure):
    prior, losses = np.array([0.4, 0.6]), np.array([[0, 1], [2, 0]])
    best = flow.design(flow.Loss(losses), prior, measure, limit=0.15)
    assert flow.leakage(best.channel, prior, measure) <= best.leakage <= 0.15
    grid = [flow.Channel(rows) for rows in itertools.product(grid_of_priors(2, 25), repeat=2)]
    least = min(
        (prior[:, None] * one.matrix * losses.T).sum()
        for one in grid
        if flow.leakage(one, prior, measure) <= 0.15
    )
    assert least - 0.04 <= best.loss.lower <= least
    assert best.loss.upper <= best.loss.lower + 1e-9


@pytest.mark.parametrize("measure", [flow.Shannon(), flow.Bayes(tries=2), flow.LocalDP(order=2)])
def test_a_limit_that_is_not_linear_is_refused(measure):
    with pytest.raises(ValueError, match="linear limit"):
        flow.design(flow.Loss(1 - np.eye(3)), measure=measure, limit=1)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(1e9, 1), (1e170, 1e-155), (1e-200, 1e-210)])
def test_gains_of_very_different_sizes_have_the_capacity_of_equal_ones(sizes):
    for kind, value in ((flow.Gain, math.log(1.5)), (flow.Loss, math.log(2))):
        found = flow.capacity(SURVEY, kind(np.diag(sizes)))
        assert found.lower <= value <= found.upper <= value + 1e-9
        assert found.lower == near(value) or sizes[0] > 1e100


def test_what_is_barely_possible_still_counts():
    faint = flow.Channel([[1, 1e-315], [1e-315, 1]])
    assert flow.capacity(faint, flow.Arimoto(order=0), worst_case=True).lower == 0
    rare = flow.Channel([[0, 1], [1e-200, 1]])
    assert flow.leakage(rare, [1, 1e-200], flow.Lift()) == near(200 * math.log(10))
    faintest = flow.Channel([[1, 5e-324], [0.5, 0.5]])
    assert flow.leakage(faintest, [0.27, 0.73], flow.Sibson(order=1e-12)) == near(0)


@pytest.mark.parametrize("sense", ["average", "worst_case"])
def test_a_miss_within_the_tolerance_that_gives_a_secret_away_is_no_refinement(sense):
    plain, noisy = (flow.randomized_response(epsilon=epsilon) for epsilon in (math.inf, 32))
    assert flow.refines(plain, noisy, sense=sense).verdict == "no"


def test_a_design_may_be_useful_and_leak_nothing_to_one_guess():
    loss, prior = flow.Loss([[0, 0, 5], [1, 1, 0]]), [0.6, 0.2, 0.2]
    best = flow.design(loss, prior, flow.Bayes(), limit=0)
    assert (best.leakage, best.loss.upper) == (0, near(0.2))


@pytest.mark.parametrize(
    ("gains", "prior", "least"),
    [
        ([[1, 1], [1, 1]], None, 0),
        ([[1, 0], [1, 1]], None, 0),
        ([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], [0.6, 0.2, 0.2], 0.4),
        (np.eye(3), [0.4, 0.4, 0.2], 0.6),
        ([[1, 1, 0], [1, 0, 1]], [0.4, 0.3, 0.3], 0.3),
    ],
)
def test_guesses_that_tie_cost_a_design_nothing_at_a_limit_of_zero(gains, prior, least):
    errors, measure = flow.Loss(1 - np.eye(len(gains[0]))), flow.Gain(gains)
    strict, loose = (flow.design(errors, prior, measure, limit=limit) for limit in (0, 1e-11))
    assert [strict.loss.upper, loose.loss.upper] == near([least, least])
    assert flow.leakage(strict.channel, prior, measure) == near(0, 1e-15)
    assert strict.leakage == 0


@pytest.mark.parametrize("tiny", [1e-11, 1e-60, 1e-150, 1e-300, 5e-324])
def test_a_tiny_entry_leaves_a_gain_s_capacity_tight(tiny):
    two, payoffs = flow.Channel([[1, tiny], [0.5, 0.5]]), [[2, 1], [1, 2]]
    for kind, ratio in ((flow.Gain, 7 / 6), (flow.Loss, 6 / 5)):
        found = flow.capacity(two, kind(payoffs))
        assert (found.lower, found.upper) == near([math.log(ratio)] * 2)
    found = flow.capacity(two, flow.Gain(np.square(payoffs), mean=flow.PowerMean(0.5)))
    assert (found.lower, found.upper) == near([2 * math.log(7 / 6)] * 2)
    three = flow.Channel([[0.5, 0.5, tiny], [0.6, tiny, 0.4], [0.44, 0.53, 0.03]])
    found = flow.capacity(three, flow.Gain([[3, 0, 3], [3, 1, 3], [2, 1, 4]]))
    assert 0 < found.upper <= found.lower + 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("worst_case", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_ratio_of_negative_losses_is_attained_or_refused(worst_case):
    for never in (flow.Loss([[-1, 2], [2, -1]]), flow.Gain(np.zeros((2, 2)))):
        with pytest.raises(lb.LeakboundError, match="ask for the additive"):
            flow.capacity(SURVEY, never, worst_case=worst_case)
    sometimes = flow.Loss([[1, 0], [3, -1]])
    found = flow.capacity(SURVEY, sometimes, worst_case=worst_case)
    assert found.lower == math.inf
    assert flow.leakage(SURVEY, found.prior, sometimes, worst_case=worst_case) > 15


@pytest.mark.parametrize("order", [0.1, 0.5, 1, 2, 300])
def test_rows_that_add_nothing_leave_a_capacity_where_it_was(order):
    # The 60 clean rows are more than the search starts with, and it must find them all.
    random = np.random.default_rng(0)
    rows = np.vstack([np.eye(60), random.dirichlet(np.full(60, 0.02), 30)])
    found = flow.capacity(flow.Channel(random.permutation(rows)), flow.Sibson(order=order))
    assert found.lower <= math.log(60) <= found.upper <= found.lower + 1e-9
    few = random.dirichlet(np.ones(50), 30)
    mixed = np.vstack([random.dirichlet(np.full(30, 0.05), 100) @ few, few])
    small, large = (flow.capacity(flow.Channel(m), flow.Sibson(order=order)) for m in (few, mixed))
    assert large.upper == pytest.approx(small.lower, abs=2e-9)


def test_the_smallest_float_still_counts_at_a_small_order():
    matrix, order = np.eye(90, 2) + 5e-324, 1e-6
    matrix /= matrix.sum(axis=1, keepdims=True)
    found = flow.capacity(flow.Channel(matrix), flow.Sibson(order=order), tolerance=1e-3)
    # By symmetry the best output distribution is uniform, and the first row is furthest from it.
    truth = math.log(0.5 ** (1 - order) * (1 + 5e-324**order)) / (order - 1)
    assert found.lower <= truth <= found.upper
