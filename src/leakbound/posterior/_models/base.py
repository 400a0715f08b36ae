"""The base of every Bayesian model: calibrate it, draw from it, and post-process the draw."""

import math
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np

from leakbound._accounting.calibrate import calibrate
from leakbound._accounting.targets import Target, just_within
from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._core.levels import ApproxDP, Level
from leakbound._core.neighbors import DEFAULT_NEIGHBORS, Neighbors
from leakbound._data.columns import Reading
from leakbound._data.files.sources import as_source
from leakbound._data.records import Field, SufficientStatistics, Sums, fetch_records, require_valid
from leakbound._mechanisms.base import Mechanism
from leakbound._numerics.bounds import enclose
from leakbound._numerics.rounding import Floats
from leakbound.posterior._mechanism import AccountedModel, ModelDraws

Parameters = dict[str, float]


class Fixed(dict[str, Any]):
    """A model's own copy of a mapping, which lets the model be hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@dataclass(frozen=True, kw_only=True)
class Model(AccountedModel):
    """A Bayesian model whose posterior draws are differentially private.

    What is left out of its prior and its tempering can be calibrated. A regression or a mean that
    leaves out both is given a `mu` instead, which it spends more wisely than one draw can.

    Args:
        column: The column that is modelled. Only drawing needs it.
        tempering: The power to which the likelihood is raised. Left out, it is calibrated, or else
            1.
        expected_rows: A public guess of the number of records. It only lowers the `floor` that
            calibration gives a `Categorical`, and a wrong one costs little.
    """

    _prior_key: ClassVar[str]

    column: str | None = None
    tempering: float | None = None
    expected_rows: int = 10_000

    def __post_init__(self) -> None:
        if self.column is not None:
            checks.label("column", self.column)
        self._check_scales("tempering")
        checks.store(self, expected_rows=checks.whole("expected_rows", self.expected_rows, least=1))

    @abstractmethod
    def _scaled(self, strength: float) -> Self:
        """With what was left out filled in. The leak grows with `strength`, which is about a mu."""

    @abstractmethod
    def _fields(self) -> list[Field]:
        """The columns of a record, of which the last is `column`."""

    @abstractmethod
    def _sample(self, records: Floats, draws: int) -> Iterator[Parameters]:
        """From complete records, which are not clipped yet.

        The call gets the sampler ready, and may refuse the records. Iterating makes the draws.
        Only `nearest_floats` of an exact draw, and public values, may enter the parameters.
        """

    @abstractmethod
    def _predict(self, parameters: Mapping[str, float], features: Floats) -> Any: ...

    @abstractmethod
    def _synthesize(self, parameters: Mapping[str, float], features: Floats) -> list[Any]:
        """A value of `column` for each row of features."""

    def _parameter_count(self) -> int:
        return 1

    def _inputs(self) -> list[Field]:
        """The columns that a prediction needs."""
        return self._fields()[:-1]

    def _synthetic_columns(
        self, parameters: Mapping[str, float], features: Floats
    ) -> dict[str, list[Any]]:
        return {self._needed("column"): self._synthesize(parameters, features)}

    def _summary(self) -> SufficientStatistics | None:
        """The sums that can take the place of the records, if there are any."""
        return None

    def _sample_from_sums(self, sums: Sums, draws: int) -> Iterator[Parameters]:
        raise NotImplementedError

    def _made_up_features(self, rows: int) -> Floats:
        return np.empty((rows, 0))

    def _shown_features(self, features: Floats) -> dict[str, list[Any]]:
        return {}

    def _require_size(self, rows: int, replace: bool) -> None:
        """Refuse a number of records that contradicts what was declared to be public."""

    @property
    def _unit_weight(self) -> Fraction | None:
        """Records whose temperings add up to this many times the model's leak no more than one
        record does, when they are added or removed together. None if that is not known."""
        return None

    def _shared_by(self, rows: int) -> Self:
        """A model in which so many records leak no more than one does in this."""
        assert self._unit_weight
        tempering = Fraction(self._power) * self._unit_weight / rows
        return replace(self, tempering=enclose(tempering).lower)

    def _with_room_for_sampling(self, cost: object, draws: int) -> Self:
        return self

    def mechanism(
        self,
        *,
        neighbors: Neighbors = DEFAULT_NEIGHBORS,
        draws: int = 1,
        max_rows: int | None = None,
    ) -> Mechanism:
        """The mechanism that releases draws from this model, whatever the data.

        Args:
            neighbors: Add/remove or replace neighbors, and the privacy unit.
            draws: The number of independent draws.
            max_rows: If the unit is not a row, the most records that one unit has. They are
                accounted by group privacy.
        """
        return ModelDraws(model=self, neighbors=neighbors, draws=draws, max_rows=max_rows)

    def calibrated(
        self,
        target: Target,
        *,
        neighbors: Neighbors = DEFAULT_NEIGHBORS,
        draws: int = 1,
        max_rows: int | None = None,
    ) -> Self:
        """This model with its prior, its tempering or both filled in, so that it meets the target.

        `mechanism` must then be given the same `neighbors`, `draws` and `max_rows`.

        Args:
            target: A privacy level or an `lb.AttackRisk`.
            neighbors: Add/remove or replace neighbors, and the privacy unit.
            draws: The number of independent draws.
            max_rows: If the unit is not a row, the most records that one unit has. They are
                accounted by group privacy.
        """
        if self._is_fixed:
            raise BadArgument(f"leave out {self._fixed_by}, so that it can be found")
        model = self._with_room_for_sampling(target, checks.whole("draws", draws, least=1))
        shape: dict[str, Any] = {"neighbors": neighbors, "draws": draws, "max_rows": max_rows}
        model._scaled(1e-3).mechanism(**shape)
        target = just_within(target) if isinstance(target, Level) else target
        return model._scaled(calibrate(lambda x: model._scaled(x).mechanism(**shape), target))

    def draw(self, data: object, *, neighbors: Neighbors = DEFAULT_NEIGHBORS) -> "Draw":
        """One draw from the posterior, or with a `mu`, the fit that takes its place.

        Charge `mechanism(neighbors=neighbors)` first. For a ledger that does so itself, for
        filters, or for units with several rows, use `release.Posterior`.

        Args:
            data: A file or a data frame, with one row for each unit.
            neighbors: Add/remove or replace neighbors, whose privacy unit is a row.
        """
        if isinstance(neighbors, Neighbors) and neighbors.unit != "row":
            raise BadValue(
                "neighbors", "must protect a row here; release.Posterior bounds a unit's rows"
            )
        self.mechanism(neighbors=neighbors)
        replaced = neighbors.relation == "replace"
        if replaced and self._replace_needs_every_row and isinstance(data, str | os.PathLike):
            raise BadArgument(
                "a file's blank rows are dropped, which this model cannot allow under replace "
                "neighbors; give a data frame, or use release.Posterior"
            )
        records = _read(data, self._fields(), complete=replaced and self._replace_needs_every_row)
        records = records[whole] if not (whole := ~np.isnan(records).any(axis=1)).all() else records
        self._require_size(len(records), replaced)
        return Draw(model=self, parameters=self._draws(records, 1)[0])

    def _draws(self, data: Floats | Sums, draws: int) -> list[Parameters]:
        return list(self._sampler(data, draws))

    def _sampler(self, data: Floats | Sums, draws: int) -> Iterator[Parameters]:
        """Refuse now, if ever. Nothing is drawn until the result is iterated over."""
        # The samplers allow for underflow and overflow, and a warning would depend on the data.
        with np.errstate(all="ignore"):
            if isinstance(data, Sums):
                ready = self._sample_from_sums(data, draws)
            else:
                ready = self._sample(data, draws)

        def drawn() -> Iterator[Parameters]:
            with np.errstate(all="ignore"):
                made = list(ready)
            yield from made

        return drawn()

    def _labelled_like(self, given: "Model") -> Self:
        """With the labels as they were given. A stored model has 0 for False, text for a date."""
        names = [
            name for name in ("categories", "factors", "columns") if getattr(given, name, None)
        ]
        return replace(self, **{name: getattr(given, name) for name in names})

    @property
    def _replace_needs_every_row(self) -> bool:
        """Whether the guarantee under replace fails if the new record is dropped."""
        return True

    @property
    def _is_fixed(self) -> bool:
        return self.tempering is not None and getattr(self, self._prior_key) is not None

    @property
    def _fixed_by(self) -> str:
        return f"{self._prior_key} or tempering"

    @property
    def _power(self) -> float:
        return 1.0 if self.tempering is None else self.tempering

    def _needed(self, name: str, way_out: str = "add it") -> Any:
        if (value := getattr(self, name)) is None:
            way_out = (
                "give it, or find it with calibrated()" if name == self._prior_key else way_out
            )
            raise BadValue(name, f"is missing; {way_out}")
        return value

    def _check_scales(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None:
                if not 1e-30 <= (number := checks.positive(name, value)) <= 1e30:
                    raise BadValue(name, checks.complaint("a number from 1e-30 to 1e30", value))
                checks.store(self, **{name: number})


def room_for_sampling(cost: object, draws: int) -> float:
    """A total variation that takes next to nothing of the cost's delta."""
    if not isinstance(cost, ApproxDP):
        return 0.0
    return cost.delta * min(1e-9, 1e-4 * math.exp(-min(cost.epsilon, 500))) / draws


@dataclass(frozen=True, kw_only=True)
class Draw:
    """One released draw. What is made from it and public values is post-processing, and is free.

    Attributes:
        model: The model that it was drawn from.
        parameters: By name, on the columns' own scale.
    """

    model: Model
    parameters: Mapping[str, float]

    def predict(self, data: object = None) -> Any:
        """The mean of `column` for each row of features, which are clipped to their bounds.

        Args:
            data: A table with the model's features. A model with none needs no table.

        Returns:
            An array, of probabilities if there are two labels, and with a column for each label of
            a `Multinomial`. With no features, the mean, or a dict of means or of probabilities.
        """
        fields = self.model._inputs()
        if fields and data is None:
            raise BadValue("data", "is missing; give a table with the model's features")
        return self.model._predict(
            self.parameters, _read(data, fields) if fields else np.empty((1, 0))
        )

    def synthesize(self, rows: object, *, features: Any = None) -> dict[str, list[Any]]:
        """Synthetic records, as a dict of columns.

        Args:
            rows: Their number, or a table of features with a row for each. A regression knows
                nothing of how its features are spread, so with a number they are uniform within
                their bounds. Features from a table are copied: it must be a public one.
            features: The answer of a `release.Synthetic`, from which that number of rows of
                features is drawn instead. None of them has a missing value.
        """
        fields = self.model._inputs()
        if features is not None and fields:
            rows = _drawn_features(features, checks.whole("rows", rows, most=10**8), fields)
        if (np.isscalar(rows) and not isinstance(rows, str)) or not fields:
            features = self.model._made_up_features(checks.whole("rows", rows, most=10**8))
        else:
            features = _read(rows, fields)
            features = features[~np.isnan(features).any(axis=1)]
        made = self.model._synthetic_columns(self.parameters, features)
        return {**self.model._shown_features(features), **made}


def _drawn_features(copy: Any, rows: int, fields: Sequence[Field]) -> dict[str, list[Any]]:
    """That many rows with no missing value, from the answer of a `release.Synthetic`."""
    if getattr(copy, "synthetic", None) is None:
        raise BadValue("features", checks.complaint("the answer of a release.Synthetic", copy))
    names = [field.column.name for field in fields]
    kept: list[tuple[Any, ...]] = []
    while True:
        drawn = copy.synthesize(max(rows, 10_000))
        if lacking := [name for name in names if name not in drawn]:
            raise BadValue("features", f"has no column {lacking[0]!r}; add it to the copy")
        whole = [row for row in zip(*map(drawn.get, names), strict=True) if None not in row]
        if len(whole) < max(rows, 10_000) / 100:
            raise BadValue("features", "has a missing feature in nearly every row; use other ones")
        if len(kept := kept + whole) >= rows:
            return {name: [row[at] for row in kept[:rows]] for at, name in enumerate(names)}


def _read(data: object, fields: Sequence[Field], complete: bool = False) -> Floats:
    from leakbound._data.backends.duckdb.backend import NUMBERED
    from leakbound._data.source import open_table

    columns = [field.column for field in fields]
    with open_table(as_source("data", data), columns, Reading()) as database:
        require_valid(database, fields, columns, complete=complete)
        cells = ", ".join(f"c{at}" for at in range(len(columns)))
        return fetch_records(database, f"SELECT {cells} FROM {NUMBERED} ORDER BY row", fields)
