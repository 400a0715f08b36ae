"""A regression table as a query of a release."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from leakbound._core import checks
from leakbound._core.errors import BadArgument, BadValue
from leakbound._data.columns import Column
from leakbound._data.grammar import plain_text
from leakbound._data.records import Field, labelled_field
from leakbound._data.values import as_list, by_column, settled
from leakbound._numerics.rounding import Floats
from leakbound.posterior._models.base import _read as read_records
from leakbound.release._queries.base import Labels, Measured, Part, Query
from leakbound.release._regression.design import (
    FAMILIES,
    INTERCEPT,
    MOST_COUNT,
    Range,
    RegressionDesign,
)
from leakbound.release._regression.fit import RegressionMeasurement
from leakbound.release._regression.scan import RegressionRows
from leakbound.release._results.answer import Answer, Row
from leakbound.release._statistics.capped import LARGEST_VALUE
from leakbound.release._statistics.chosen import TOO_FEW, TOO_LARGE, ChosenBound
from leakbound.release._statistics.statistics import Statistic

MOST_ENTRIES = 400
"""Each takes up to four columns of a query, of which PostgreSQL allows 1,664."""
UNDETERMINED = "not determined"
_UNSEEN = (
    "Too few units were seen to choose a range for {} at this cost, so there are no values. State "
    "the bounds, or raise the cost."
)
_TOO_LARGE = "Some cells of {} may be too large, so there are no values. State the bounds."
_OPEN = (
    "A coefficient that is not determined rests on too few units or events for this noise, or is "
    "collinear with others. Its value may be far too small, so report only an end that is known."
)
_SCALES = {
    "linear": "the mean",
    "logistic": "the log of the odds",
    "count": "the log of the mean",
}


@dataclass(frozen=True, kw_only=True)
class Regression(Query, kind="regression"):
    """A differentially private regression: a table of coefficients with 95% confidence intervals.

    The intervals cover the sampling error and the noise together, and are robust to unequal
    variances and to correlation within a privacy unit. The answer can `predict`. The fit is by
    noisy Newton steps, with a noisy sandwich variance: compare Avella-Medina, Bradshaw and Loh
    (2023), "Differentially Private Inference via Noisy Optimization".

    Bounds that are left out are chosen privately within the cost. The answer's `bounds` has them.

    Args:
        column: The response.
        family: "linear", "logistic", or "count", which is Poisson's log-linear model.
        clip: For a linear or count model, the public range (low, high) to which the response is
            clipped. The noise is in proportion to its width.
        categories: For a logistic model, the response's two labels, by default 0 and 1. The
            probability of the second is modelled.
        features: Numeric columns. Either a list, or a mapping to the public bounds to which each is
            clipped, with None or "private" for those to be chosen.
        factors: Categorical columns and their levels, of which the first is the reference.
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: Not allowed; use `factors`, or a query for each `where`.
        max_groups: Not needed.
        max_rows: The most rows that one privacy unit keeps. If it is left out, all rows are kept,
            and a unit with many has them weighted down.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what a stated `max_rows` removed.
        bias_reach: How many times its bound a unit's loss counts there.

    >>> import leakbound as lb
    >>> from leakbound import release
    >>> fit = release.Regression(name="fit", column="pay", features=["age", "hours"])
    >>> planned = release.Table("pay.csv").dry_run([fit], cost=lb.GDP(mu=0.5))
    >>> planned.queries["fit"].noise[0].distribution
    'rounded Gaussian'
    """

    column: str
    family: str = "linear"
    clip: Sequence[float] | None = None
    categories: Sequence[Any] | None = None
    features: Mapping[str, Sequence[float] | str | None] | Sequence[str] | None = None
    factors: Mapping[str, Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.label("column", self.column)
        checks.choice("family", self.family, FAMILIES)
        if self.by:
            raise BadValue("by", "is not for a model; use `factors`, or a query for each `where`")
        features = self._bounds
        factors = dict(by_column("factors", settled(self.factors), "{site = [1, 2]}"))
        checks.store(self, features=features or None, factors=factors or None)
        checks.store(self, clip=self._checked_clip(), categories=settled(self.categories))
        design = self._design
        columns = {field.column.name for field in design.fields}
        if len(columns) < len(design.fields) or len(set(design.names)) < len(design.names):
            raise BadValue(
                "features", f"must differ from the factors, the column and {INTERCEPT!r}"
            )
        if design.entries > MOST_ENTRIES:
            raise BadValue("features", f"and levels must be fewer than {MOST_ENTRIES} in all")

    @property
    def _bounds(self) -> dict[str, Range | None]:
        given: object = self.features
        if (names := as_list(given)) is not None:
            given = {checks.label("a column of features", name): None for name in names}
            if len(given) < len(names):
                raise BadValue("features", "has a column twice; list each once")
        return {
            name: None
            if bounds is None or (isinstance(bounds, str) and bounds == "private")
            else checks.wide_interval(f"features.{name}", bounds)
            for name, bounds in by_column("features", given, '{age = [0, 100]}, or a list ["age"]')
        }

    def _checked_clip(self) -> tuple[float, float] | None:
        if self.family == "logistic":
            if self.clip is not None and checks.interval("clip", self.clip) != (0, 1):
                raise BadValue("clip", "is not for a logistic model; give its two `categories`")
            return None
        if self.categories is not None:
            raise BadValue("categories", 'are for the family "logistic"; name it, or drop them')
        if self.clip is None:
            return None
        low, high = checks.wide_interval("clip", self.clip)
        if self.family == "count" and not (low >= 0 and 1 <= high <= MOST_COUNT):
            wanted = "from 0 or more to between 1 and 1e9 for counts"
            raise BadValue("clip", checks.complaint(wanted, self.clip))
        return low, high

    @cached_property
    def _design(self) -> RegressionDesign:
        features, factors = self._bounds, self.factors or {}
        labelled = tuple(
            labelled_field(f"factors.{name}", name, levels, most=MOST_ENTRIES)
            for name, levels in factors.items()
        )
        response = Field(Column(self.column, "number"))
        if self.family == "logistic":
            labels = (0, 1) if self.categories is None else self.categories
            response = labelled_field("categories", self.column, labels, most=2)
        levels = [f"{name}={plain_text(x)}" for name, own in factors.items() for x in own[1:]]
        return RegressionDesign(
            family=self.family,
            features=tuple(Field(Column(name, "number")) for name in features),
            stated_bounds=tuple(features.values()),
            factors=labelled,
            response=response,
            stated_clip=(0.0, 1.0) if response.labels else self._checked_clip(),
            names=(INTERCEPT, *features, *levels),
        )

    @property
    def _rows_in_a_group(self) -> int:
        return len(self._design.names)

    def _parts(self, rows: Statistic) -> list[Part]:
        records = RegressionRows(**vars(rows), design=self._design)
        return [Part("gradients and Hessians", RegressionMeasurement(records, self.bias_reach))]

    def _bias_parts(self, rows: Statistic) -> list[Part]:
        if self.bias_weight and not rows.is_bounded:
            raise BadValue(
                "bias_weight", "needs `max_rows`; a cap that is chosen has its own tally"
            )
        return super()._bias_parts(rows)

    def _answer(self, groups: Sequence[Labels], measured: Sequence[Measured]) -> Iterator[Row]:
        (fitted,) = measured[0].values
        for name, (low, value, high) in zip(self._design.names, fitted.coefficients, strict=True):
            caution = UNDETERMINED if high - low == math.inf else None
            yield Row(keys={"coefficient": name}, value=value, low=low, high=high, caution=caution)

    def _completed(self, answer: Answer, measured: Sequence[Measured]) -> Answer:
        bounds, rows = tuple(measured[0].values[0].bounds), answer.rows
        notes = self._notes_on(bounds)
        unseen = [one.statistic for one in bounds if not one.reliable]
        large = [
            one.statistic for one in bounds if max(-(one.low or 0), one.high) >= self._most(one)
        ]
        if unseen or large:
            caution, why = (TOO_LARGE, _TOO_LARGE) if large else (TOO_FEW, _UNSEEN)
            rows = tuple(Row(keys=row.keys, value=None, caution=caution) for row in rows)
            notes = [why.format(", ".join(large or unseen))]
        elif any(row.caution for row in rows):
            notes.insert(0, _OPEN)
        return replace(answer, rows=rows, bounds=bounds, notes=(*notes, *answer.notes))

    def _most(self, bound: ChosenBound) -> float:
        is_count = self.family == "count" and bound.statistic == self.column
        return MOST_COUNT if is_count else LARGEST_VALUE

    def _notes_on(self, bounds: Sequence[ChosenBound]) -> list[str]:
        notes = []
        if features := [x for x in bounds if x.low is not None and x.statistic != self.column]:
            listed = ", ".join(f"{one.statistic} {_ends(one)}" for one in features)
            cuts = [f"{_cut(x)} for {x.statistic}" for x in features if _has_cut(x)]
            notes.append(
                f"The ranges chosen for the features are {listed}. Rows beyond one are left out of "
                f"the fit: {', '.join(cuts) or _cut(features[0])}."
            )
        for one in bounds:
            if one.low is None:
                notes.append(
                    f"The cap chosen on one unit's rows is {one.high:,.0f}. Units with more are "
                    f"weighted down to that many: {_cut(one)}."
                )
            elif one.statistic == self.column:
                notes.append(
                    f"The range chosen for {one.statistic} is {_ends(one)}. The intervals leave "
                    f"out any bias from the values that are clipped to it: {_cut(one)}."
                )
        return notes

    def _restored(self, answer: Answer) -> Answer:
        if answer.rows[0].value is None:
            return replace(answer, _predictor=partial(_refuse_to_predict, answer.notes[0]))
        # The order of a plan's columns is no part of it, so the stored rows may be in another.
        stored = {row.keys["coefficient"]: row.value for row in answer.rows}
        coefficients = np.array([stored[name] for name in self._design.names])
        chosen = {x.statistic: (x.low, x.high) for x in answer.bounds if x.low is not None}
        design = self._design.within(
            [own or chosen[name] for name, own in self._bounds.items()],
            self._design.stated_clip or chosen[self.column],
        )
        return replace(answer, _predictor=partial(_predictions, design, coefficients))

    def _notes(self) -> list[str]:
        notes = [
            f"Coefficients are effects on {_SCALES[self.family]} of {self.column}, in the columns' "
            "own units. Their 95% intervals cover both sampling error and the noise.",
            "They are for records that are clipped to any stated bounds; one with a missing value "
            "is dropped.",
        ]
        if None in (*self._design.stated_bounds, self._design.stated_clip):
            notes.append("Ranges that are left out are chosen privately, within the cost.")
        references = [f"{name}={plain_text(own[0])}" for name, own in (self.factors or {}).items()]
        return notes + ([f"Reference levels: {', '.join(references)}."] if references else [])


def _ends(bound: ChosenBound) -> str:
    return f"[{bound.low:.15g}, {bound.high:.15g}]"


def _has_cut(bound: ChosenBound) -> bool:
    """By three standard deviations, since a tally that is all noise would alarm for nothing."""
    return bound.cut > 1.5 * bound.cut_error


def _cut(bound: ChosenBound) -> str:
    if not _has_cut(bound):
        return f"too few to tell from the noise (\u00b1{bound.cut_error:,.0f})"
    return f"about {bound.cut:,.0f} (\u00b1{bound.cut_error:,.0f})"


def _refuse_to_predict(why: str, data: object) -> NoReturn:
    raise BadArgument(f"this regression has no coefficients to predict with. {why}")


def _predictions(design: RegressionDesign, coefficients: Floats, data: object) -> Floats:
    fields = design.fields[:-1]
    if fields and data is None:
        raise BadValue("data", "is missing; give a table with the model's features")
    records = read_records(data, fields) if fields else np.empty((1, 0))
    return design.predictions(coefficients, records)
