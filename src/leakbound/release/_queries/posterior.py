"""Posterior sampling as a query of a release."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from leakbound._core import checks
from leakbound._core.errors import BadValue
from leakbound._core.fields import Keys
from leakbound.posterior import _interface as models
from leakbound.posterior._mechanism import MOST_DRAWS, model_keys
from leakbound.posterior._models.base import Model
from leakbound.posterior._models.labels import CategoryModel
from leakbound.release._measure.posterior import ChosenRows, PosteriorMeasurement
from leakbound.release._queries.base import Labels, Measured, Part, Query
from leakbound.release._results.answer import Answer, Row
from leakbound.release._statistics.model_rows import MOST_CHOSEN, RankedRecords
from leakbound.release._statistics.statistics import ModelRecords, Statistic

_ONE_ROW = (
    "Each unit kept one random row, as this model's cost is fixed. State max_rows to keep more, or "
    "give a bias_weight to count the rest."
)


@dataclass(frozen=True, kw_only=True)
class Posterior(Query):
    """Differentially private posterior sampling, from the rows that are kept.

    See Wang, Fienberg and Smola (2015), "Privacy for Free: Posterior Sampling and Stochastic
    Gradient Monte Carlo".

    Args:
        model: A `leakbound.posterior` model. What it leaves out of its prior and tempering is
            calibrated to the query's share of the cost. A model with both, or with a `mu`, costs
            what it costs, and the other queries share the rest.
        draws: The number of independent draws.
        name: Its name in the result.
        where: A filter on the rows, as in `Query`.
        by: Not allowed; use the model's `factors`, or a query for each `where`.
        max_groups: Not needed.
        max_rows: The most rows that one privacy unit keeps. Left out, it is chosen privately, and a
            unit's rows are weighted to count as one record. It is 1 for a model that
            cannot be weighted, such as one that states its `tempering` or `mu`.
        weight: Its share of the release's cost.
        bias_weight: A further share, for measuring what the bounds removed.
        bias_reach: How many times its bound a unit's loss counts there.
    """

    _has_intervals: ClassVar[bool] = False

    model: Model
    draws: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.model, Model):
            raise BadValue("model", checks.complaint("like posterior.Logistic(...)", self.model))
        checks.store(self, draws=checks.whole("draws", self.draws, least=1, most=MOST_DRAWS))
        if self.by:
            raise BadValue("by", "is not for a model; use `factors`, or a query for each `where`")
        models.fields_of(self.model)

    @property
    def _kind(self) -> str:  # type: ignore[override]
        return models.kind_of(self.model)

    @property
    def _rows_in_a_group(self) -> int:
        return self.draws * models.parameter_count(self.model)

    def _parts(self, rows: Statistic) -> list[Part]:
        scope, model = rows.scope, self.model
        is_fixed = models.is_fixed(model)
        # It may take all of the cost, and so leave nothing for a tally that was not asked for.
        if is_fixed and not (rows.is_bounded or self.bias_weight):
            rows = replace(rows, max_rows=1)
        is_whole = scope.has_every_unit and rows.max_rows == 1
        keys: dict[str, Any] = vars(rows) | {
            "fields": tuple(models.fields_of(model)),
            "complete": is_whole and models.needs_every_row(model),
            "summary": models.sufficient_statistics(model),
        }
        if rows.is_bounded:
            return [Part("draw", PosteriorMeasurement(ModelRecords(**keys), model, self.draws))]
        keys["max_rows"] = MOST_CHOSEN if models.can_be_shared(model) else 1
        tally = self._tally()
        measurement = PosteriorMeasurement(RankedRecords(**keys), model, self.draws, **tally)
        further = 1 / (1 - tally["tallied"]) - 1
        return [Part("draw", measurement, further + (0 if is_fixed else 1))]

    def _bias_parts(self, rows: Statistic) -> list[Part]:
        return super()._bias_parts(rows) if rows.is_bounded else []

    def _answer(self, groups: Sequence[Labels], measured: Sequence[Measured]) -> Iterator[Row]:
        for number, parameters in enumerate(measured[0].values[: self.draws], 1):
            for name, value in parameters.items():
                yield Row(keys={"draw": number, "parameter": name}, value=value)

    def _completed(self, answer: Answer, measured: Sequence[Measured]) -> Answer:
        """With the `max_rows` that was chosen, if it was left out, and the model for that."""
        if isinstance(chosen := measured[0].values[-1], ChosenRows):
            return replace(answer, model=chosen.model, bounds=(chosen.bound,))
        if self.max_rows is None and measured[0].statistic.scope.unit:
            return replace(answer, notes=(_ONE_ROW, *answer.notes))
        return answer

    def _restored(self, answer: Answer) -> Answer:
        assert answer.model
        return replace(answer, model=models.labelled_like(answer.model, self.model))

    def _notes(self) -> list[str]:
        return [
            "A draw has no interval: its randomness is what protects the data.",
            "Records are clipped to the model's bounds, and one with a missing value is dropped.",
        ]

    def _keys(self) -> Keys:
        keys = super()._keys() | {"model": model_keys(self.model)}
        if isinstance(self.model, CategoryModel) and self.model.columns:
            # Their order numbers the categories, and plans are compared without their keys' order.
            keys["column_order"] = list(self.model.columns)
        return keys
