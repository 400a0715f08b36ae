"""One query's answer: noisy values, confidence intervals, and the noise that was added."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from leakbound._core.errors import BadArgument
from leakbound._data.columns import Scalar
from leakbound.posterior._models.base import Draw, Model
from leakbound.release._consistent.counts import Counted
from leakbound.release._results.frames import FrameColumn, KeyedColumns, Tabular, column_of, joined
from leakbound.release._results.synthetic_rows import SyntheticRows, drawn_rows
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._synthetic.model import SyntheticModel

# Stored results hold these texts, and are read by them.
DROPPED, CLIPPED = CAPPED = ("dropped by bounding", "total distance clipped")
"""The amounts in which a privacy unit counts only up to a cap."""
LIKE_EMPTY = (
    "These values cannot be told from those of an empty table, so they may be noise alone. Check "
    "that the keys and filters match the data, and that the cost is large enough."
)

Status = Literal["new", "stored", "dry_run"]


@dataclass(frozen=True, kw_only=True)
class Row:
    """One noisy value, and a 95% confidence interval for what it would be without noise.

    Under a cap that was chosen privately, the interval also allows for what that cut.

    Attributes:
        keys: Its group, bin or level, by name. A key is None for the group of missing values.
        value: The released number. It is None if its bounds could not be chosen, and `caution`
            then says why.
        low: The lower end of the interval, if there is one.
        high: The upper end. It is infinite for an amount that the bounds removed, since each
            privacy unit's part in that is capped. Either end may be infinite for a coefficient
            that is "not determined", which is then its `caution`. So may the end on a side from
            which a chosen cap may have cut most of a group.
        rank_error: For a quantile: with 95% confidence, at most this many rows lie between it and
            the true one, once the values are rounded to the query's `resolution`.
        caution: For a quantile, whose rank error says nothing in an empty group: "may be empty" if
            a released count cannot rule that out, and "size unknown" if there is no such count.
            For any row, "too few units", "values too large", "values too alike" or "values out of
            range" if its bounds could not be chosen, or a quantile with no `clip` determined.
    """

    keys: Mapping[str, Scalar | None]
    value: float | None
    low: float | None = None
    high: float | None = None
    rank_error: float | None = None
    caution: str | None = None


def key_names(rows: Sequence[Row]) -> list[str]:
    """The rows of a marginal lack the keys that it sums over."""
    return list(dict.fromkeys(chain.from_iterable(row.keys for row in rows)))


@dataclass(frozen=True, kw_only=True)
class Noise:
    """How one statistic was measured. The sizes are None where they depend on the data.

    In a dry run, that includes those that follow from a bound yet to be chosen.

    Attributes:
        statistic: What was measured.
        distribution: The noise distribution or mechanism.
        l1: The L1 sensitivity.
        l2: The L2 sensitivity.
        scale: The scale of Laplace noise or of the exponential mechanism, or the sigma of Gaussian
            noise.
        error: The half-width of a 95% confidence interval.
    """

    statistic: str
    distribution: str
    l1: float | None
    l2: float | None
    scale: float | None
    error: float | None


@dataclass(frozen=True, kw_only=True)
class Answer(Tabular):
    """One query's answer. `to_pandas`, `to_polars` and `to_arrow` give its rows as a frame.

    Attributes:
        kind: The kind of query, as a plan names it.
        rows: Its noisy values.
        removed: What contribution bounding and clipping removed, if a `bias_weight` measured it.
        noise: The noise on each statistic behind it.
        key_threshold: Under partition selection, the least noisy count of privacy units at which a
            key is shown.
        notes: What a reader should know, such as the bias that the intervals leave out.
        model: For posterior draws, their model as it was calibrated.
        may_be_empty: Whether noise on an empty table could give these values. None if nothing that
            was released can tell.
        bounds: The bounds that the query left out, as they were chosen privately.
        synthetic: For a synthetic copy, the fitted model, from which `synthesize` draws.
        consistent_with: After `Result.consistent`, the other queries whose counts agree with these.
            None if its values are the noisy ones.
    """

    kind: str
    rows: tuple[Row, ...]
    removed: tuple[Row, ...]
    noise: tuple[Noise, ...]
    key_threshold: int | None
    notes: tuple[str, ...]
    model: Model | None = None
    may_be_empty: bool | None = None
    bounds: tuple[ChosenBound, ...] = ()
    synthetic: SyntheticModel | None = field(default=None, repr=False)
    _sources: Sequence[Path | None] = field(default=(), repr=False, compare=False)
    consistent_with: tuple[str, ...] | None = None
    _counted: Counted | None = field(default=None, repr=False, compare=False)
    _name: str = field(default="value", repr=False, compare=False)
    _listed: Mapping[str, Sequence[Scalar]] = field(default_factory=dict, repr=False, compare=False)
    """Each column of `by`, with its public keys as they were given, since a row has no dates."""
    _predictor: Callable[[object], Any] | None = field(default=None, repr=False, compare=False)

    @property
    def draws(self) -> tuple[Draw, ...]:
        """The rows of a model, as draws that can predict and synthesize."""
        drawn: dict[object, dict[str, float]] = {}
        for row in self.rows if self.model else ():
            assert row.value is not None
            drawn.setdefault(row.keys["draw"], {})[str(row.keys["parameter"])] = row.value
        return tuple(Draw(model=self.model, parameters=own) for own in drawn.values() if self.model)

    def predict(self, data: object = None) -> Any:
        """A `Regression`'s fitted mean, or probability, for each row. It is post-processing.

        Args:
            data: A table with its features, which are clipped to their bounds, and its factors.

        Returns:
            An array, with NaN where a row has a missing value.
        """
        if self._predictor is None:
            raise BadArgument("only a released Regression predicts; for a model, use its draws")
        return self._predictor(data)

    def synthesize(self, rows: int | None = None) -> SyntheticRows:
        """Draw rows from a synthetic copy. It costs nothing, and each call gives other rows.

        Args:
            rows: Their number. By default, about as many as the table has.

        Returns:
            A dict of columns, with `to_pandas`, `to_polars`, `to_arrow` and `save`.
        """
        if self.synthetic is None:
            raise BadArgument(
                "only a release.Synthetic that was released has rows to draw, and not its dry run; "
                "for a posterior draw, use draws[0].synthesize"
            )
        return drawn_rows(self.synthetic, rows, self._sources)

    def _columns(self) -> dict[str, FrameColumn]:
        return joined([self._keyed_columns()])

    def _keyed_columns(self) -> KeyedColumns:
        keys = {}
        for name in key_names(self.rows) or self._listed:
            listed = self._listed.get(name, ())
            dates: dict[object, date] = {x.isoformat(): x for x in listed if isinstance(x, date)}
            labels = [dates.get(label := row.keys.get(name), label) for row in self.rows]
            keys[name] = column_of(labels, column_of(listed).kind)
        is_whole = self.kind in ("count", "distinct", "distinct_values", "histogram", "top_k")
        has_values = any(row.value is not None for row in self.rows)
        usual = () if has_values or self.model else ("low", "high")
        values = {}
        for key in ("value", "low", "high", "rank_error", "caution"):
            cells = [getattr(row, key) for row in self.rows]
            if key in ("value", *usual) or any(cell is not None for cell in cells):
                if key != "caution" and not is_whole:
                    cells = [cell if cell is None else float(cell) for cell in cells]
                name = self._name if key == "value" else f"{self._name}_{key}"
                values[name] = column_of(cells, int if is_whole else float)
        return KeyedColumns(keys, values)
