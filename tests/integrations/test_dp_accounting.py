"""Our accountant beside both of dp-accounting's, for every event and relation."""

import inspect
import math
import re
from pathlib import Path

import attr
import dp_accounting
import numpy as np
import pytest
from dp_accounting import (
    NeighboringRelation,
    UnsupportedEventError,
    dp_event,
    privacy_accountant_test,
)
from dp_accounting.dp_event import (
    ComposedDpEvent as Composed,
    DiscreteLaplaceDpEvent as DiscreteLaplace,
    GaussianDpEvent as Gaussian,
    LaplaceDpEvent as Laplace,
    MixtureOfGaussiansDpEvent as Mixture,
    PoissonSampledDpEvent as Poisson,
    RandomizedResponseDpEvent as Response,
    RepeatAndSelectDpEvent as Select,
    SampledWithoutReplacementDpEvent as Fixed,
    SelfComposedDpEvent as Repeated,
    SingleEpochTreeAggregationDpEvent as Tree,
    TruncatedSubsampledGaussianDpEvent as Truncated,
    ZCDpEvent as Concentrated,
)
from dp_accounting.pld import PLDAccountant
from dp_accounting.rdp import RdpAccountant
from scipy import optimize, stats

import leakbound as lb
from leakbound.integrations.dp_accounting import Accountant, mechanism_from_event

ADD_REMOVE, REPLACE, ZERO_OUT = NeighboringRelation
DELTA = 1e-5
RUN = Repeated(Poisson(0.02, Gaussian(2.0)), 200)

EVENTS = [
    dp_event.NoOpDpEvent(),
    dp_event.NonPrivateDpEvent(),
    dp_event.UnsupportedDpEvent(),
    dp_event.SampledWithReplacementDpEvent(100, 10, Gaussian(2.0)),
    Gaussian(0.0),
    Gaussian(1.5),
    Gaussian(40.0),
    Repeated(Gaussian(20.0), 30),
    Laplace(0.8),
    Laplace(30.0),
    Repeated(Laplace(10.0), 40),
    DiscreteLaplace(0.3, 1),
    DiscreteLaplace(0.0, 1),
    Repeated(DiscreteLaplace(0.02, 5), 25),
    Response(0.5, 2),
    Response(0.2, 10),
    Response(0.0, 3),
    Response(0.0, 1),
    Composed([Response(0.9, 4), Response(0.7, 3), Response(0.9, 4)]),
    Mixture(60.0, [0.0, 1.0, 2.0], [0.6, 0.3, 0.1]),
    Mixture(0.0, [0.0], [1.0]),
    Repeated(Mixture(100.0, [0.5, 3.0], [0.9, 0.1]), 2),
    Concentrated(0.005),
    Concentrated(2.0),
    Concentrated(0.1, 0.2),
    Concentrated(0.0, 0.5),
    Repeated(Concentrated(1e-3, 0.01), 50),
    RUN,
    Poisson(0.5, Gaussian(2.0)),
    Poisson(1.0, Gaussian(5.0)),
    Poisson(0.0, Gaussian(0.0)),
    Poisson(1e-7, Gaussian(0.0)),
    Poisson(0.3, Laplace(1.0)),
    Repeated(Poisson(0.05, Laplace(2.0)), 100),
    Repeated(Poisson(0.05, Composed([Gaussian(3.0), Repeated(Gaussian(6.0), 3)])), 50),
    Poisson(0.1, Concentrated(0.1)),
    Poisson(0.1, Composed([Gaussian(2.0), Laplace(2.0)])),
    Fixed(10, 10, Gaussian(4.0)),
    Repeated(Fixed(1000, 30, Gaussian(3.0)), 100),
    Fixed(100, 7, Composed([Gaussian(4.0), Repeated(Gaussian(8.0), 2)])),
    Fixed(100, 7, Laplace(4.0)),
    Repeated(Truncated(5000, 0.02, 120, 3.0), 200),
    Truncated(100, 0.9, 3, 4.0),
    Truncated(100, 1.0, 10, 6.0),
    Truncated(100, 0.2, 500, 3.0),
    Truncated(100, 0.2, 0, 0.0),
    Tree(5.0, 64),
    Tree(2.0, [3, 100, 15]),
    Repeated(Tree(20.0, 1000), 5),
    Select(Gaussian(4.0), 10, 0),
    Select(Laplace(3.0), 1000, 1),
    Select(Concentrated(0.1, 0.1), 20, 2.5),
    Select(RUN, 10, math.inf),
    Select(Response(0.6, 3), 3, 0.5),
    Repeated(Select(Laplace(4.0), 1, math.inf), 100),
    Select(Select(Gaussian(9.0), 3, 0), 3, math.inf),
    Select(dp_event.UnsupportedDpEvent(), 3, 1),
    Composed([]),
    Composed([RUN, Repeated(Composed([Gaussian(9.0), Laplace(9.0)]), 3)]),
    Composed([RUN, Concentrated(0.02), Select(Gaussian(9.0), 5, 1)]),
    Composed([Tree(9.0, 10), Concentrated(0.01, 0.01), Response(0.8, 2)]),
]


if hasattr(dp_event, "EpsilonDeltaDpEvent"):
    Parallel, Allocation = dp_event.ParallelComposedDpEvent, dp_event.RandomAllocationDpEvent
    Level, Integer = dp_event.EpsilonDeltaDpEvent, dp_event.DiscreteGaussianDpEvent
    EVENTS += [
        Level(1.0, 1e-6),
        Level(1.0, 1e-3),
        Repeated(Level(0.1, 1e-8), 50),
        Integer(4.0),
        Integer(9.0, 2.0, 1),
        Repeated(Integer(30.0, 1.5, 7), 20),
        dp_event.ExponentialMechanismDpEvent(1.0),
        dp_event.PermuteAndFlipDpEvent(1.0),
        Repeated(dp_event.ExponentialMechanismDpEvent(0.1), 100),
        Repeated(dp_event.PermuteAndFlipDpEvent(0.2), 30),
        Parallel([]),
        Parallel([Gaussian(4.0), dp_event.NonPrivateDpEvent()]),
        Parallel([Gaussian(4.0), dp_event.UnsupportedDpEvent()]),
        Repeated(Parallel([Gaussian(20.0), Gaussian(9.0), Concentrated(0.001)]), 10),
        Repeated(Parallel([Laplace(8.0), Concentrated(0.005)]), 30),
        Repeated(Parallel([Poisson(0.05, Gaussian(2.0)), Poisson(0.1, Gaussian(3.0))]), 100),
        Allocation(Gaussian(0.0), 0, 5),
        Allocation(Gaussian(0.0), 1, 5),
        Allocation(Laplace(1.0), 1, 5),
        Repeated(Poisson(0.1, Level(0.5, 1e-7)), 20),
        Poisson(0.1, Poisson(0.5, Laplace(1.0))),
        Poisson(1e-9, dp_event.NonPrivateDpEvent()),
    ]


def short(value):
    return re.sub(r"DpEvent|\w+=|NeighboringRelation\.| ", "", str(value))


def with_half_the_noise(event):
    """Under replace-one the RDP accountant forgets that a sum moves by twice a record's norm."""
    if hasattr(dp_event, "EpsilonDeltaDpEvent"):
        # From 0.7 it does so only for a sample without replacement.
        if isinstance(event, Fixed):
            return attr.evolve(event, event=Composed([event.event] * 4))
    elif isinstance(event, Gaussian | Laplace):
        return type(event)(event.noise_multiplier / 2)
    if isinstance(event, Composed):
        return Composed([with_half_the_noise(part) for part in event.events])
    if hasattr(event, "event"):
        return attr.evolve(event, event=with_half_the_noise(event.event))
    return event


def is_made_of_what_they_take(event, accountants):
    """We also take a mixture of parts that no one of their accountants takes together."""
    if isinstance(event, Composed | Repeated | Select):
        parts = event.events if isinstance(event, Composed) else [event.event]
        return all(is_made_of_what_they_take(part, accountants) for part in parts)
    if isinstance(event, Poisson) and accountants[0].neighboring_relation == ADD_REMOVE:
        return is_made_of_what_they_take(event.event, accountants)
    if isinstance(event, Fixed) and accountants[0].neighboring_relation == REPLACE:
        return is_made_of_what_they_take(event.event, accountants)
    if type(event).__name__ == "ParallelComposedDpEvent":
        return all(is_made_of_what_they_take(part, accountants) for part in event.events)
    return any(accountant.supports(event) for accountant in accountants)


def epsilon(event, relation=ADD_REMOVE):
    return Accountant(relation).compose(event).get_epsilon(DELTA)


@pytest.mark.parametrize("relation", NeighboringRelation, ids=short)
@pytest.mark.parametrize("event", EVENTS, ids=short)
def test_it_takes_what_either_accountant_takes_and_is_no_worse(event, relation):
    pld, rdp = PLDAccountant(relation), RdpAccountant(neighboring_relation=relation)
    assert Accountant(relation).supports(event) == is_made_of_what_they_take(event, [pld, rdp])
    if not Accountant(relation).supports(event):
        with pytest.raises(UnsupportedEventError, match=r"Error: \[\w+DpEvent: "):
            epsilon(event, relation)
        return
    ours = epsilon(event, relation)
    if pld.supports(event):
        theirs = pld.compose(event).get_epsilon(DELTA)
        # It rounds losses up to a grid of 1e-4.
        # Our bound for a full batch is tighter, and is tested against every batch written out.
        # It takes the exponential mechanism for any epsilon-DP one.
        least = 0.65 if "Truncated" in repr(event) else 0.45 if "Expon" in repr(event) else 0.999
        assert theirs * least - 3e-4 <= ours <= theirs * 1.001
    if rdp.supports(event):
        doubled = with_half_the_noise(event) if relation == REPLACE else event
        theirs = rdp.compose(doubled).get_epsilon(DELTA)
        # Converting divergences gives much away, so the lower side has tests of its own below.
        assert (0 if pld.supports(event) else theirs * 0.35) <= ours <= theirs * 1.001


def test_any_event_is_amplified_by_a_sample_of_fixed_size():
    def pure(event):
        return Accountant(REPLACE).compose(event).get_epsilon(0)

    expected = pytest.approx(math.log1p(0.07 * math.expm1(2 / 4)))
    assert pure(Fixed(100, 7, Laplace(4.0))) == expected
    assert pure(Fixed(100, 50, Fixed(50, 7, Laplace(4.0)))) == expected
    assert pure(Fixed(100, 0, Laplace(4.0))) == 0
    for inner in (Fixed(100, 7, Gaussian(4.0)), Truncated(100, 0.2, 30, 3.0)):
        with pytest.raises(UnsupportedEventError, match="must be the sample_size around it, 50"):
            pure(Fixed(100, 50, Composed([Laplace(4.0), Repeated(inner, 2)])))


def test_the_table_has_every_class_of_event():
    classes = {kind for _, kind in inspect.getmembers(dp_event, inspect.isclass)}
    events = {kind for kind in classes if dp_event.DpEvent in kind.__bases__}
    assert events == {type(event) for event in EVENTS}


@pytest.mark.parametrize(
    ("event", "relation", "same", "same_relation"),
    [
        (Tree(6.0, [5, 255]), ZERO_OUT, Repeated(Gaussian(6.0), 8), ZERO_OUT),
        (Laplace(4.0), REPLACE, Laplace(2.0), ADD_REMOVE),
        (Fixed(200, 20, Gaussian(3.0)), REPLACE, Poisson(0.1, Gaussian(1.5)), ADD_REMOVE),
        (Select(RUN, 1, 0), ADD_REMOVE, RUN, ADD_REMOVE),
        (
            Repeated(Poisson(0.1, Composed([Gaussian(5), Repeated(Gaussian(10), 21)])), 20),
            ZERO_OUT,
            Repeated(Poisson(0.1, Gaussian(2.0)), 20),
            ZERO_OUT,
        ),
    ],
    ids=short,
)
def test_an_rdp_event_equals_its_pld_twin(event, relation, same, same_relation):
    theirs = PLDAccountant(same_relation).compose(same).get_epsilon(DELTA)
    assert epsilon(event, relation) == pytest.approx(theirs, rel=1e-3)


def test_zcdp_is_not_read_as_a_gaussian():
    assert epsilon(Concentrated(0.5)) > 1.05 * epsilon(Gaussian(1.0))


def test_repeats_of_randomized_response_are_counted():
    truths = np.arange(101)
    chances, losses = stats.binom.pmf(truths, 100, 0.75), (2 * truths - 100) * math.log(3)
    exact = optimize.brentq(lambda e: chances @ -np.expm1(np.minimum(e - losses, 0)) - DELTA, 0, 99)
    assert round(exact, 4) == 90.7815
    assert exact - 1e-9 <= epsilon(Repeated(Response(0.5, 2), 100), REPLACE) <= exact + 1e-6
    assert Accountant(REPLACE).compose(Response(0.5, 2), 100).get_epsilon(DELTA) >= exact - 1e-9


def test_a_tiny_delta_is_not_understated():
    accountant = Accountant().compose(Gaussian(10.0), 100)
    at = accountant.get_epsilon(1e-14)
    exact = stats.norm.sf(at - 0.5) - math.exp(at) * stats.norm.sf(at + 0.5)
    assert 0.999e-14 <= exact <= 1e-14 * (1 + 1e-12)
    assert accountant.get_delta(at) == pytest.approx(1e-14, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda z: Repeated(Poisson(0.02, Gaussian(z)), 500),
        lambda z: Repeated(Laplace(z), 5),
        lambda z: Composed([Gaussian(z), Concentrated(0.01)]),
    ],
)
def test_calibration_finds_the_least_noise(make):
    assert epsilon(make(0)) == math.inf
    noise = dp_accounting.calibrate_dp_mechanism(Accountant, make, 2.0, DELTA)
    assert epsilon(make(noise)) <= 2.0 < epsilon(make(noise * 0.998))


def test_calibration_finds_the_most_steps():
    steps = dp_accounting.calibrate_dp_mechanism(
        lambda: Accountant(ZERO_OUT),
        lambda n: Tree(10.0, n),
        target_epsilon=1.0,
        target_delta=DELTA,
        bracket_interval=dp_accounting.ExplicitBracketInterval(1, 1000),
        discrete=True,
    )
    assert epsilon(Tree(10.0, steps), ZERO_OUT) <= 1 < epsilon(Tree(10.0, steps + 2), ZERO_OUT)


@attr.s(frozen=True)
class NewerDpEvent(dp_event.DpEvent):
    pass


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (NewerDpEvent(), "NewerDpEvent: leakbound has no bound"),
        (Response(0.5, 2), "RandomizedResponseDpEvent: it needs REPLACE_ONE .* not ADD_OR_REMOVE"),
        (Poisson(0.1, Truncated(100, 0.2, 9, 1)), "PoissonSampledDpEvent: cannot sample"),
        (DiscreteLaplace(1.0, 1.5), "DiscreteLaplaceDpEvent: sensitivity must be"),
    ],
    ids=short,
)
def test_a_refusal_names_the_event_and_leaves_no_trace(event, words):
    nested, accountant = Composed([Gaussian(1.0), Repeated(event, 0)]), Accountant()
    with pytest.raises(lb.LeakboundError, match=words):
        mechanism_from_event(nested)
    with pytest.raises(UnsupportedEventError, match=words):
        accountant.compose(nested)
    assert accountant.ledger == dp_event.NoOpDpEvent()
    assert accountant.get_epsilon(0) == accountant.get_delta(0) == 0


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Gaussian(-1), "noise.multiplier must be"),
        (lambda: Poisson(0.0, Gaussian(math.nan)), "noise.multiplier must be"),
        (lambda: Poisson(1.5, Gaussian(1)), "(sampling_probability|rate) must be"),
        (lambda: Repeated(Gaussian(1), -1), "count must be"),
        (lambda: Mixture(1, [1, 2], [0.5, 0.4]), "sampling_probs must sum to 1"),
        (lambda: Select(Gaussian(1), 0.5, 1), "mean must be"),
        (lambda: DiscreteLaplace(1.0, 1.5), "sensitivity must be"),
    ],
)
def test_a_bad_argument_is_a_value_error_whichever_version_finds_it(make, words):
    accountant = Accountant()
    with pytest.raises(ValueError, match=f"(?i){words}"):
        accountant.compose(Composed([Gaussian(1.0), make()]))
    assert accountant.get_epsilon(0) == 0


class TestSharedWithItsOwnAccountants(privacy_accountant_test.PrivacyAccountantTest):
    def _make_test_accountants(self):
        return [Accountant(relation) for relation in NeighboringRelation]


def test_attack_rates_and_mu_of_a_gaussian_are_its_closed_forms():
    accountant, fprs = Accountant().compose(Gaussian(2.0)), np.array([[0, 1e-14], [0.3, 1]])
    exact, found = (
        stats.norm.cdf(stats.norm.ppf(fprs) + 0.5),
        accountant.get_true_positive_rates(fprs),
    )
    assert (exact <= found).all()
    assert found == pytest.approx(exact, rel=1e-6, abs=1e-250)
    assert accountant.get_true_positive_rates(0.3) == pytest.approx(exact[1, 0])
    assert accountant.get_true_positive_rates([]).shape == (0,)
    assert accountant.get_gdp_parameter_estimate() == 0.5
    assert Accountant().get_gdp_parameter_estimate() == 0
    assert Accountant().get_true_positive_rates(0.25) == pytest.approx(0.25)


def test_attack_rates_and_mu_of_events_that_reveal_a_record():
    accountant = Accountant().compose(dp_event.NonPrivateDpEvent())
    assert accountant.get_true_positive_rates([0, 0.1]).tolist() == [1, 1]
    assert accountant.get_gdp_parameter_estimate() == math.inf
    for rates in (math.nan, [0.1, 2], "many"):
        with pytest.raises(ValueError, match="false_positive_rates must be"):
            accountant.get_true_positive_rates(rates)
    with pytest.raises(ValueError, match=r"at most 0\.5"):
        accountant.get_gdp_parameter_estimate([0.9])


def test_a_report_plots_the_events_in_their_order():
    accountant = Accountant().compose(Gaussian(9.0)).compose(Gaussian(1.0)).compose(Gaussian(9.0))
    (line, _) = lb.report(accountant, delta=DELTA).figures()["steps"].axes[0].lines
    events = [Gaussian(9.0), Gaussian(1.0), Gaussian(9.0)]
    assert line.get_ydata() == pytest.approx([epsilon(Composed(events[:n])) for n in range(4)])
    with pytest.raises(lb.LeakboundError, match="cannot report a RdpAccountant"):
        lb.report(RdpAccountant(), delta=DELTA)


def test_other_arguments_are_checked():
    for call in (
        lambda: Accountant("replace"),
        lambda: mechanism_from_event(lb.Gaussian(sigma=1)),
        lambda: mechanism_from_event(Gaussian(1), neighbors=REPLACE),
        lambda: Accountant().get_epsilon(2),
        lambda: Accountant().get_delta(math.nan),
    ):
        with pytest.raises(lb.LeakboundError, match="must be"):
            call()


def test_asking_composes_nothing_and_an_event_is_kept_as_it_was():
    accountant, parts = Accountant(), [Gaussian(3.0)]
    assert accountant.supports(dp_event.NonPrivateDpEvent())
    accountant.compose(Composed(parts), 2).compose(Laplace(9.0)).compose(Gaussian(3.0), 7)
    parts[0] = Gaussian(100.0)
    both = lb.account(lb.compose(lb.Gaussian(sigma=3).repeated(9), lb.Laplace(scale=9)))
    assert accountant.get_epsilon(DELTA) == pytest.approx(both.epsilon(DELTA).upper)
    assert accountant.guarantee().tpr(0.01).upper == pytest.approx(both.tpr(0.01).upper)


def test_its_mechanism_is_saved_in_a_plan_and_charged_to_a_ledger(tmp_path):
    clients = lb.Neighbors.zero_out(unit="client")
    event = Composed([Tree(9.0, 10), Poisson(0.1, Laplace(2.0)), Response(0.8, 3), RUN])
    accountant = Accountant(ZERO_OUT).compose(event)
    mechanism = accountant.to_mechanism(unit="client")
    assert mechanism._facts() == mechanism_from_event(event, neighbors=clients)._facts()
    lb.Plan(parts={"all": mechanism}).save(tmp_path / "plan.toml")
    assert lb.Plan.load(tmp_path / "plan.toml").mechanism == mechanism
    budget = lb.ApproxDP(epsilon=3, delta=DELTA)
    ledger = lb.Ledger.create(tmp_path / "budget.db", budget=budget, neighbors=clients)
    charge = ledger.charge(mechanism, name="all", delta=DELTA)
    assert charge.cost.epsilon == pytest.approx(accountant.get_epsilon(DELTA))
    assert Accountant(ZERO_OUT).to_mechanism(unit="client").neighbors == clients


def test_the_examples_in_the_docs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/migration.md").read_text("utf-8")
    blocks = re.findall("```py\n(.*?)```", page.split("## dp-accounting")[1], flags=re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks), namespace := {})
    assert 2.99 < namespace["accountant"].get_epsilon(DELTA) <= 3
