"""Random allocation through Opacus: the run that was asked for, and accounted as it happened."""

import copy
import dataclasses
import io
import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch
from opacus import PrivacyEngine
from opacus.data_loader import DPDataLoader
from torch.utils.data import DataLoader

import leakbound as lb
from leakbound._accounting.runs import epsilons_by_step, recorded_in_order
from leakbound._mechanisms.entries import write_entry
from leakbound.integrations._opacus.bins import SeenBins
from leakbound.integrations._opacus.history import AllocatedPass, entry_of
from leakbound.integrations.opacus import Accountant
from opacus_probe import DELTA, QUIET, Probe, bounds, epsilon_of, gaussian, one_hot

pytestmark = [*QUIET, pytest.mark.usefixtures("seeded_noise")]
SAMPLINGS = ["allocation", "fixed_allocation"]


def loader(sampling="allocation", rows=100, batches=10, kind=lb.AllocationSampler, **options):
    sampler = kind(dataset_size=rows, batches=batches, sampling=sampling)
    return DataLoader(one_hot(rows), batch_sampler=sampler, **options)


def allocated(steps=10, sampling="allocation", noise=2.0, bins=10):
    return lb.dpsgd(noise_multiplier=noise, sample_rate=1 / bins, steps=steps, sampling=sampling)


def uses(steps):
    return sum(step.contributions for step in steps).round().tolist()


@pytest.mark.parametrize("poisson_sampling", [True, False])
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_the_sampler_is_kept_and_accounted(sampling, poisson_sampling):
    probe = Probe(loader(sampling), poisson_sampling=poisson_sampling).train(epochs=3)
    assert uses(probe.steps[:10]) == uses(probe.steps[20:]) == [1] * 100
    is_same = torch.equal(probe.steps[0].contributions, probe.steps[10].contributions)
    assert is_same == (sampling == "fixed_allocation")
    assert write_entry(probe.engine.accountant.to_mechanism()) == write_entry(
        allocated(30, sampling)
    )
    assert (len(probe.engine.accountant), probe.optimizer.expected_batch_size) == (30, 10)
    # Another accountant reads the history as steps on all the rows.
    assert sum(count * rate / noise**2 for noise, rate, count in probe.history) == pytest.approx(
        3 / 4
    )


def make_private(engine, data_loader):
    model = torch.nn.Linear(100, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    options = {"noise_multiplier": 1, "max_grad_norm": 1, "data_loader": data_loader}
    return engine.make_private(module=model, optimizer=optimizer, **options)[2]


def test_another_accountant_still_gets_the_poisson_sampling_that_it_assumes():
    Probe(loader())
    assert isinstance(make_private(PrivacyEngine(accountant="rdp"), loader()), DPDataLoader)


def test_secure_mode_keeps_the_sampler():
    engine, given = PrivacyEngine(accountant="leakbound"), loader()
    engine.secure_mode, engine.secure_rng = True, torch.Generator()
    assert make_private(engine, given) is given


@pytest.mark.parametrize("length", [{"epochs": 3}, {"epochs": None, "steps": 14}])
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_target_is_met(sampling, length):
    probe = Probe(loader(sampling), target_epsilon=3, target_delta=DELTA, **length)
    endless = itertools.chain.from_iterable(itertools.repeat(probe.loader))
    assert 2.99 <= probe.train(itertools.islice(endless, length.get("steps", 30))).epsilon <= 3


def test_a_target_is_not_spent_on_the_other_allocation():
    probe = Probe(loader(), target_epsilon=3, target_delta=DELTA, epochs=1)
    sampler = lb.AllocationSampler(dataset_size=100, batches=10, sampling="fixed_allocation")
    other = DataLoader(probe.loader.dataset, batch_sampler=sampler)
    probe.refuses("samples differently", lambda: probe.train(other))


def test_epsilon_at_each_step_is_that_of_the_run_so_far():
    probe = Probe(loader(batches=4))
    for number, (features,) in enumerate(itertools.chain(probe.loader, probe.loader), 1):
        probe.step(features)
        assert probe.epsilon == epsilon_of(allocated(number, bins=4))
    assert len(probe.history) == 1
    assert "steps" in lb.report(probe.engine.accountant, delta=DELTA).figures()


def test_logging_a_schedule_does_not_account_for_the_earlier_epochs_again(monkeypatch):
    probe = Probe(loader(batches=4))
    accountant, whole = probe.engine.accountant, type(probe.engine.accountant).to_mechanism
    for epoch, noise in enumerate([2.0, 1.9, 1.8, 1.7, 1.6, 1.6, 1.6, 1.5]):
        if epoch == 4:
            monkeypatch.setattr(type(accountant), "to_mechanism", lambda _: pytest.fail("whole"))
        for number, (features,) in enumerate(probe.loader):
            probe.optimizer.noise_multiplier = noise - 0.01 * number
            probe.step(features)
            logged = probe.epsilon
            if epoch > 2:
                fresh = bounds(whole(accountant))
                assert fresh.lower <= logged <= 1.0015 * fresh.upper


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_passes_that_are_left_early(sampling):
    probe = Probe(loader(sampling))
    next(iter(probe.loader))
    for _ in range(4):
        probe.train(itertools.islice(probe.loader, 3))
        list(probe.loader)
    fresh = allocated(3).repeated(4)
    assert probe.epsilon == epsilon_of(fresh if sampling == "allocation" else allocated(3, noise=1))


def test_a_new_pass_for_each_step_is_poisson_sampling():
    probe = Probe(loader()).train([])
    for _ in range(20):
        probe.step(next(iter(probe.loader))[0])
    assert probe.epsilon == epsilon_of(lb.dpsgd(noise_multiplier=2, sample_rate=0.1, steps=20))


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_two_passes_at_once(sampling):
    probe = Probe(loader(sampling))
    probe.train(itertools.chain.from_iterable(zip(probe.loader, probe.loader, strict=True)))
    assert probe.epsilon == epsilon_of(allocated(20, sampling))


def test_cached_batches_are_a_fixed_allocation():
    probe = Probe(loader())
    assert probe.train(list(probe.loader), 3).epsilon == epsilon_of(allocated(30, SAMPLINGS[1]))


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_empty_batches_get_their_step(sampling, skips, workers):
    given = loader(sampling, 5, 12, num_workers=workers, persistent_workers=workers > 0)
    probe = Probe(given)
    for _ in range(2):
        probe.train(batch for batch in given if len(batch[0]) or not skips)
    assert (len(probe.steps), uses(probe.steps)) == (24, [2] * 5)
    assert write_entry(probe.engine.accountant.to_mechanism()) == write_entry(
        allocated(24, sampling, bins=12)
    )
    assert probe.optimizer.expected_batch_size == 1


def test_an_empty_first_batch_has_the_layout_of_the_others():
    rows = [{"x": torch.ones(100), "y": 1}]
    given = DataLoader(rows, batch_sampler=lb.AllocationSampler(dataset_size=1, batches=50))
    batches = list(make_private(PrivacyEngine(accountant="leakbound"), given))
    assert {tuple(batch["x"].shape) for batch in batches} == {(0, 100), (1, 100)}


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_skipped_batch_is_refused(sampling):
    probe = Probe(loader(sampling, batches=4))
    kept = (batch for number, batch in enumerate(probe.loader) if number != 1)
    probe.refuses("and then skips it", lambda: probe.train(kept))


def test_the_least_noise_of_an_epoch_counts():
    probe = Probe(loader())
    for number, (features,) in enumerate(itertools.chain(probe.loader, probe.loader)):
        probe.optimizer.noise_multiplier = 1.0 if number == 4 else 2.0
        probe.step(features)
    assert probe.epsilon == epsilon_of(allocated(noise=1), allocated())


def test_no_noise_is_no_privacy():
    assert Probe(loader(), noise=0).train().epsilon == math.inf


def accumulate(probe, size, epochs):
    batches = itertools.chain.from_iterable([probe.loader] * epochs)
    for number, (features,) in enumerate(batches, 1):
        (probe.backward if number % size else probe.step)(features)
    return probe.epsilon


@pytest.mark.parametrize(
    ("sampling", "batches", "expected"),
    [
        ("allocation", 10, allocated(10, bins=5)),
        ("fixed_allocation", 10, allocated(10, "fixed_allocation", bins=5)),
        # A step spans both epochs, and so may have a row twice.
        ("allocation", 5, allocated(4, noise=math.sqrt(2), bins=2)),
        ("fixed_allocation", 5, gaussian(2 / 4)),
    ],
)
def test_accumulated_batches_are_larger_bins(sampling, batches, expected):
    probe = Probe(loader(sampling, batches=batches), poisson_sampling=False)
    assert accumulate(probe, 2, epochs=2) == epsilon_of(expected)
    assert len(probe.engine.accountant) == batches


@pytest.mark.parametrize("seed", range(12))
def test_any_steps_on_one_draw_leak_no_more_than_their_part(seed):
    """A row's bin picks the mean of the outputs, and the hockey stick is taken by Monte Carlo."""
    rng, length = np.random.default_rng(seed), 6
    means, seen = np.zeros((length, rng.integers(2, 6))), SeenBins(length)
    for column in means.T:
        chosen = rng.choice(length, rng.choice([1, 1, 1, 2]), replace=False)
        column[chosen] = rng.choice([1.0, 1.25], len(chosen))
        seen.add({int(one): Fraction(column[one]) for one in chosen}, Fraction(1))
    noise = rng.normal(size=(200_000, means.shape[1]))
    ratio = np.exp(noise @ means.T - (means**2).sum(axis=1) / 2).mean(axis=1)
    guarantee = lb.account(seen.part(1, 0).mechanism(1, lb.Neighbors.add_remove()))
    for epsilon in (0, 0.5, 1.5):
        scale = math.exp(epsilon)
        forward = 1 - np.minimum(ratio, scale).mean()
        backward = np.maximum(1 - scale * ratio, 0).mean()
        assert max(forward, backward) <= guarantee.delta(epsilon).upper + 5e-3


def test_a_pass_that_is_joined_into_one_batch_is_the_whole_data_set():
    probe = Probe(loader())
    probe.step(torch.cat([features for (features,) in probe.loader]))
    assert probe.epsilon == epsilon_of(gaussian(1 / 4))


def resumed(probe, data_loader):
    file = io.BytesIO()
    probe.engine.save_checkpoint(path=file, module=probe.model)
    later = Probe(data_loader)
    torch.manual_seed(1)
    later.engine.load_checkpoint(path=io.BytesIO(file.getvalue()), module=later.model)
    return later


def test_an_epoch_that_is_resumed_is_a_new_draw():
    probe = Probe(loader()).train()
    later = resumed(probe.train(itertools.islice(probe.loader, 4)), loader()).train()
    assert later.epsilon == epsilon_of(allocated(14), allocated())


@pytest.mark.parametrize(
    "carry", [lambda one: one, copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))]
)
def test_the_same_bins_after_a_checkpoint_are_still_one_draw(carry):
    given = loader("fixed_allocation")
    sampler = carry(given.batch_sampler)
    probe = Probe(given).train(epochs=2)
    later = resumed(probe, DataLoader(one_hot(), batch_sampler=sampler)).train(epochs=2)
    assert later.epsilon == epsilon_of(allocated(40, "fixed_allocation"))
    # A run in another process is known only by its mechanism, which names the batches too.
    with pytest.raises(ValueError, match="same fixed batches do not compose"):
        lb.compose(
            later.engine.accountant.to_mechanism(), sampler.mechanism(noise_multiplier=2, epochs=1)
        )
    assert len(later.engine.accountant) == 40
    half = allocated(20, "fixed_allocation")
    assert later.epsilon > bounds(half, half).upper
    assert resumed(probe, loader("fixed_allocation")).train(epochs=2).epsilon == epsilon_of(
        half, half
    )


@pytest.mark.parametrize("counts", [[2], [1, 1], [1, 1, 1, 1], [0, 0, 0, 2], [2, 0, 0, 0]])
def test_a_history_that_has_the_same_fixed_batches_twice_is_refused(counts):
    """As when the histories of several processes are joined. A long one takes another route."""
    accountant, fresh = Accountant(), AllocatedPass(noise=2.0, bins=10, seen=10, steps=10)
    fixed = dataclasses.replace(fresh, draw=7)
    accountant.history = [entry_of(fixed if n else fresh, n or 1) for n in counts]
    for ask in (accountant.to_mechanism, lambda: accountant.get_epsilon(DELTA)):
        with pytest.raises(ValueError, match="same fixed batches do not compose"):
            ask()


def test_a_followed_history_remembers_its_fixed_batches():
    accountant, first = Accountant(), AllocatedPass(noise=2.0, bins=1, seen=1, steps=1, draw=1)
    accountant.history = [entry_of(dataclasses.replace(first, draw=n), 1) for n in range(1, 5)]
    assert accountant.get_epsilon(DELTA) == accountant.get_epsilon(DELTA) == epsilon_of(gaussian(1))
    accountant.history.append(entry_of(first, 1))
    with pytest.raises(ValueError, match="same fixed batches do not compose"):
        accountant.get_epsilon(DELTA)


@pytest.mark.parametrize("carry", [lambda one: one, copy.deepcopy])
def test_fixed_batches_serve_one_run(carry):
    given = loader("fixed_allocation")
    Probe(given).train()
    second = Probe(carry(given))
    second.refuses("make a new AllocationSampler", second.train)


@pytest.mark.parametrize("make", [loader, lambda: None], ids=["allocation", "poisson"])
def test_two_engines_may_share_a_loader_but_not_its_draws(make):
    first = Probe(make())
    second = Probe(first.loader)
    (features,) = next(iter(first.loader))
    first.step(features)
    second.refuses("another engine has trained", lambda: second.step(features))
    assert Probe(first.loader).train().epsilon == Probe(make()).train().epsilon


def test_reloading_the_state_changes_nothing():
    probe = Probe(loader("fixed_allocation"), poisson_sampling=False)
    accumulate(probe, 2, epochs=1)
    probe.engine.accountant.load_state_dict(probe.engine.accountant.state_dict())
    assert accumulate(probe, 2, epochs=1) == epsilon_of(allocated(10, "fixed_allocation", bins=5))


@pytest.mark.parametrize("method", ["__iter__", "_draw", "__len__"])
def test_a_subclass_that_draws_in_its_own_way_is_refused(method):
    own = {method: lambda self: getattr(lb.AllocationSampler, method)(self)}
    with pytest.raises(lb.LeakboundError, match=f"Mine .* its own {method}"):
        Probe(loader(kind=type("Mine", (lb.AllocationSampler,), own)))
    named = type("Named", (lb.AllocationSampler,), {"name": "mine"})
    assert Probe(loader(kind=named)).train().epsilon == epsilon_of(allocated())


def test_a_sampler_that_is_misplaced_or_for_other_data_is_refused():
    sampler = lb.AllocationSampler(dataset_size=90, batch_size=10)
    with pytest.raises(lb.LeakboundError, match=r"dataset_size=len\(dataset\)"):
        Probe(DataLoader(one_hot(), batch_sampler=sampler))
    with pytest.raises(lb.LeakboundError, match="as batch_sampler"):
        Probe(DataLoader(one_hot(90), sampler=sampler))
    with pytest.raises(lb.LeakboundError, match="rand_on_empty"):
        Probe(loader(), rand_on_empty=True)
    probe = Probe()
    other = DataLoader(probe.loader.dataset, batch_sampler=sampler)
    probe.refuses("dataset_size", lambda: probe.train(other))


def test_a_shuffled_loader_is_pointed_to_allocation():
    model, engine = torch.nn.Linear(100, 1), PrivacyEngine(accountant="leakbound")
    with pytest.warns(UserWarning, match="lb.AllocationSampler"):
        engine.make_private(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
            data_loader=DataLoader(one_hot(), 10, shuffle=True),
            noise_multiplier=1,
            max_grad_norm=1,
            poisson_sampling=False,
        )


def twice(batches):
    return (batch for batch in batches for _ in range(2))


def in_turn(batches):
    return itertools.chain.from_iterable(zip(batches, batches, strict=True))


def two_passes(batches):
    return itertools.chain(batches, batches)


def cut_short(batches):
    return itertools.islice(two_passes(batches), 5)


@pytest.mark.parametrize(
    ("sampling", "order", "noises", "has_plot"),
    [
        ("allocation", two_passes, [1, 1, 1, 5, 5, 5], True),
        ("allocation", twice, [1] * 6, True),
        ("allocation", lambda batches: list(batches) * 2, [1, 1, 1, 5, 5, 5], True),
        ("allocation", in_turn, [5, 1] * 3, False),
        ("fixed_allocation", cut_short, [2, 2, 2, 1, 1], True),
        ("fixed_allocation", two_passes, [1, 1, 1, 5, 5, 5], False),
        ("fixed_allocation", twice, [1] * 6, False),
        ("poisson", twice, [1] * 6, True),
        ("poisson", lambda batches: list(batches) * 2, [1] * 6, False),
    ],
)
def test_no_dot_of_the_plot_is_below_the_run_so_far(sampling, order, noises, has_plot):
    probe = Probe(
        loader(sampling, batches=3) if sampling in SAMPLINGS else DataLoader(one_hot(), 34)
    )
    accountant, so_far = probe.engine.accountant, [0]
    for noise, (features,) in zip(noises, order(probe.loader), strict=True):
        probe.optimizer.noise_multiplier = noise
        probe.step(features)
        so_far.append(bounds(accountant.to_mechanism()).lower)
    loaded = type(accountant)()
    loaded.load_state_dict(accountant.state_dict())
    run = recorded_in_order(accountant)
    assert run == recorded_in_order(loaded) == recorded_in_order(copy.deepcopy(accountant))
    assert (run is not None) == has_plot
    if has_plot:
        dots = epsilons_by_step(run, DELTA, probe.epsilon)
        assert all(dot >= real for dot, real in zip(dots.values(), so_far, strict=True))


@pytest.mark.slow
def test_a_report_plots_fixed_batches_across_a_checkpoint_unless_their_noise_rises():
    given = loader("fixed_allocation", batches=3)
    later = resumed(Probe(given).train(), given).train()
    accountant = later.engine.accountant
    assert recorded_in_order(accountant) == allocated(6, "fixed_allocation", bins=3)
    later.optimizer.noise_multiplier = 5
    later.train()
    assert "steps" not in lb.report(accountant, delta=DELTA).figures()
