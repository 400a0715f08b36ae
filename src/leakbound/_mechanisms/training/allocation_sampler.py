"""A batch sampler that draws random allocation (balls in bins), and describes what it draws."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.fields import Keys, given_keys
from leakbound._core.neighbors import DEFAULT_NEIGHBORS, Neighbors
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.statements import sole_use
from leakbound._mechanisms.training.dpsgd import ALLOCATIONS, DPSGD, dpsgd
from leakbound._noise.uniform import Integers, integers_below

_MOST_ROWS = 2**31


@dataclass(frozen=True, kw_only=True)
class _RunOnFixedBatches(DPSGD):
    draw: int

    def _draws(self) -> list[int]:
        return [self.draw]

    def _assumptions(self) -> list[str]:
        return [*super()._assumptions(), sole_use(self.draw)]

    def _entry(self) -> Keys:
        return {key: value for key, value in super()._entry().items() if key != "draw"}


def on_fixed_batches(run: Mechanism, draw: int) -> Mechanism:
    """The same run, with the name of its batches, so that no second run on them is composed."""
    assert isinstance(run, DPSGD)
    return _RunOnFixedBatches(**given_keys(run), draw=draw)


class AllocationSampler:
    """Epochs in which each row draws its own batch, uniformly and independently of the others.

    Each pass over it is one epoch: `len(sampler)` lists of row numbers, which use every row once.
    It needs no framework, and is a `batch_sampler` for PyTorch's `DataLoader`. The draws come from
    the operating system and take no seed. Batches vary in size, and are secret: take a step on an
    empty one too, and divide by a public constant such as `batch_size`. A batch's own size, or the
    exact mean size, would show in the scale of the noise. From Chua et al. (2025), "Balls-and-Bins
    Sampling for DP-SGD".

    Args:
        dataset_size: The number of rows.
        batch_size: The expected size of a batch, at most. An epoch has ceil(dataset_size /
            batch_size) batches, and that number is published.
        batches: The number of batches in an epoch, in place of `batch_size`. Give this if the
            number of rows is private.
        sampling: "allocation" draws afresh in each epoch. "fixed_allocation" keeps the first
            epoch's batches, which leaks far more, and makes all passes over the sampler one run.

    >>> import leakbound as lb
    >>> sampler = lb.AllocationSampler(dataset_size=60_000, batch_size=256)
    >>> len(sampler), sum(len(batch) for batch in sampler)
    (235, 60000)
    >>> run = sampler.mechanism(noise_multiplier=1.1, epochs=60)
    >>> round(lb.account(run).epsilon(delta=1e-5).upper, 2)
    2.34
    """

    def __init__(
        self,
        *,
        dataset_size: int,
        batch_size: int | None = None,
        batches: int | None = None,
        sampling: Literal["allocation", "fixed_allocation"] = "allocation",
    ) -> None:
        self._rows = checks.whole("dataset_size", dataset_size, least=1, most=_MOST_ROWS)
        if (batch_size is None) == (batches is None):
            raise BadValue("batch_size", "or else batches must be given, and not both")
        if batches is None:
            batches = -(-self._rows // checks.whole("batch_size", batch_size, least=1))
        self._bins = checks.whole("batches", batches, least=1, most=_MOST_ROWS)
        checks.choice("sampling", sampling, ALLOCATIONS)
        self._sampling = sampling
        # Drawn at once, so that every copy of the sampler has the same batches.
        self._kept = self._draw() if sampling == "fixed_allocation" else None
        self._name = 1 + secrets.randbits(62)

    @property
    def dataset_size(self) -> int:
        """The number of rows."""
        return self._rows

    @property
    def sampling(self) -> str:
        """As `dpsgd` names it."""
        return self._sampling

    def mechanism(
        self, *, noise_multiplier: float, epochs: float, neighbors: Neighbors = DEFAULT_NEIGHBORS
    ) -> Mechanism:
        """DP-SGD with one step on each of these batches.

        Under "fixed_allocation", describe all the passes at once, at their least noise. Runs that
        share their batches do not compose, so a second one is refused by `repeated`, `compose`,
        `RepeatAndSelect` and a ledger. Give it a new sampler.

        Args:
            noise_multiplier: The noise standard deviation divided by the clipping norm.
            epochs: The number of passes. Count one that was broken off as whole, unless it is the
                last.
            neighbors: The neighboring relation and the privacy unit.
        """
        run = dpsgd(
            noise_multiplier=noise_multiplier,
            sample_rate=1 / self._bins,
            epochs=epochs,
            sampling=self._sampling,
            neighbors=neighbors,
        )
        return run if self._kept is None else on_fixed_batches(run, self._name)

    def _draw(self) -> Integers:
        return integers_below(self._bins, self._rows)

    def __len__(self) -> int:
        return self._bins

    def __iter__(self) -> Iterator[list[int]]:
        bins = self._draw() if self._kept is None else self._kept
        rows = np.argsort(bins, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(bins, minlength=self._bins)))
        return (rows[start:end].tolist() for start, end in pairwise(starts))

    def __repr__(self) -> str:
        return (
            f"AllocationSampler(dataset_size={self._rows}, batches={self._bins}, "
            f"sampling={self._sampling!r})"
        )


def draw_of(sampler: AllocationSampler) -> int:
    """A name for its fixed batches, which its copies share. It says nothing of what they hold."""
    return sampler._name
