"""GROUP BY, DISTINCT and windows: within each unit, or else across units and with noise."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from leakbound._core.errors import BadArgument
from leakbound.release._sql import terms as t
from leakbound.release._sql.analysis.grouping_sets import grouping_of
from leakbound.release._sql.analysis.joins import JoinRules
from leakbound.release._sql.catalog import UNIT
from leakbound.release._sql.relations import Estimand, Function, Noisy, Relation, Select, Source
from leakbound.release._sql.terms import Term, apply, arithmetic


def is_within_units(keys: Sequence[Term]) -> bool:
    """Whether rows with the same keys are of one unit."""
    return any(key.lineage and not key.is_padded for key in keys)


class Grouping:
    """The groups of some rows, and a way to turn terms on the rows into terms on the groups."""

    def __init__(
        self, rows: Select, keys: Sequence[Term], rules: JoinRules, names: Sequence[list[str]] = ()
    ) -> None:
        self._rows, self._rules = rows, rules
        columns = [rules.output(rows, key) for key in keys]
        self.relation: Relation
        if rows.privacy != "per-unit" or is_within_units(keys):
            self.relation = Select(sources=[Source(rows)], group=columns)
        else:
            _require_no_id(keys)
            self.relation = Noisy(rows=rows, keys=columns, key_names=list(names))
            columns = [
                replace(key, op="key", value=at, lineage=None, size=1)
                for at, key in enumerate(columns)
            ]
        self.keys = dict(zip(keys, map(self.relation.add, columns), strict=True))

    def lifted(self, term: Term, wrap: Callable[[Term, Term], Term] | None = None) -> Term:
        """`wrap` makes the term that stands for an aggregate, from it and its reference."""

        def lift(part: Term) -> Term | None:
            if part in self.keys:
                return self.keys[part]
            if part.op == "aggregate":
                found = self._aggregate(part)
                return wrap(part, found) if wrap else found
            if part.op == "ref":
                raise BadArgument(
                    f"the column {part.label!r} is neither in GROUP BY nor in an aggregate; add it "
                    "to one of them"
                )
            return None

        return term.rewritten(lift)

    def _aggregate(self, call: Term) -> Term:
        if call.value[0] == "grouping":
            return grouping_of(call, self.relation, list(self.keys))
        if isinstance(self.relation, Noisy):
            return self._estimate(call, self.relation)
        if self._rows.privacy == "noisy":
            raise BadArgument(
                f"`{call.label}` aggregates a subquery that is already aggregated over units, and "
                "has lost its rare keys; group that subquery by the unit's id, or use "
                "COUNT(DISTINCT) or a window such as sum(x) OVER ()"
            )
        if call.value[0] == "quantile" and call.value[1][1]:
            raise BadArgument(f"`{call.label}` is only for all units; here use quantile_cont")
        value = self._rules.output(self._rows, call.args[0])
        if value.type == "number" and call.value[0] != "count_distinct":
            # An integer that is still a cell would be read as an id, which may be text.
            value = replace(value, stored=None)
        return self.relation.add(replace(call, args=(value,)))

    def _estimate(self, call: Term, noisy: Noisy) -> Term:
        (function, level), (value,) = call.value, call.args
        if function in ("min", "max"):
            raise BadArgument(
                f"`{call.label}` would show the value of a single unit; ask for a quantile, like "
                "quantile_cont(x, 0.99), or use it in a subquery that is grouped by the unit's id"
            )

        def measured(kind: Function, of: Term | None, *, is_minor: bool = False) -> Term:
            column = None if of is None else self._rules.output(self._rows, of)
            measure = Estimand(kind, column, level[0] if level else 0.5)
            if is_minor and measure not in noisy.measures:
                noisy.measures[measure] = f"values in {call.label}"
                noisy.minor.add(measure)
            elif not is_minor and (measure in noisy.minor or measure not in noisy.measures):
                noisy.measures[measure] = call.label
                noisy.minor.discard(measure)
            is_count = kind in ("count", "units", "values")
            estimate = Term("estimate", "number", value=(measure, "value"), is_noisy=True)
            return noisy.add(replace(estimate, is_whole=is_count, span=t.TAME))

        if function == "count":
            return measured("count", _presence(value))
        if function == "count_distinct":
            is_unit = _is_unit_or_null(value)
            return measured("units", _presence(value)) if is_unit else measured("values", value)
        if function == "sum" and (counted := _counted(value)):
            return measured("count", counted)
        if function in ("sum", "mean", "quantile"):
            return measured(function, value)
        variance = measured("variance", value)
        if function.endswith("samp"):
            # Bessel's correction, from a count whose own noise hardly matters.
            count = measured("count", _presence(value), is_minor=True)
            # With too few units for its cap it has no value, and the correction is left out.
            less = arithmetic("subtract", count, t.number(1))
            less = apply("greatest", "number", less, t.number(1), span=t.COUNT_SPAN)
            factor = arithmetic("add", t.number(1), arithmetic("divide", t.number(1), less))
            factor = t.case([(t.is_missing(count), t.number(1))], factor)
            factor = apply("exact", "number", factor, span=(0, 2))
            variance = arithmetic("multiply", variance, factor)
        if function.startswith("stddev"):
            return apply("sqrt", "number", t.tame(variance))
        return variance


def _require_no_id(keys: Sequence[Term]) -> None:
    if any(key.lineage for key in keys):
        raise BadArgument(
            "an id that an outer join may have made NULL does not say whose a row is, and the "
            "unmatched rows of all units would be one group; group by the id of the table whose "
            "rows are all kept"
        )


def _presence(value: Term) -> Term | None:
    """1 where there is a value, or None if there always is."""
    is_id = value.lineage == UNIT and not value.is_padded
    if is_id or (value.op == "literal" and not value.is_null):
        return None
    return t.case([(t.logical("not", [t.is_missing(value)]), t.number(1))])


def _is_unit_or_null(value: Term) -> bool:
    if value.op == "case":
        return all(one.is_null or _is_unit_or_null(one) for one in t.results_of(value))
    return value.lineage == UNIT


def _counted(value: Term) -> Term | None:
    """A sum of zeros and ones is a count, which needs no grid."""

    def is_bit(term: Term) -> bool:
        if term.op == "case":
            return all(map(is_bit, t.results_of(term)))
        is_truth = term.op == "as" and term.args[0].type == "boolean" and not term.args[0].is_raw
        return is_truth or (term.op == "literal" and term.value in (None, 0, 1))

    return apply("nullif", "number", value, t.number(0)) if is_bit(value) else None


def windowed(rows: Select, terms: Sequence[Term], rules: JoinRules) -> tuple[Select, list[Term]]:
    """A select over the rows with their windows computed, and these terms as terms on that."""
    upper = Select.over(rows)

    def lift(part: Term) -> Term | None:
        if part.op == "ref":
            return upper.add(rows.add(part))
        if part.op != "window":
            return None
        partition = part.args[part.value.arguments :][: part.value.partition]
        if rows.privacy == "per-unit" and not is_within_units(partition):
            raise BadArgument(
                f"`{part.label}` looks across units, so each row would depend on others; add the "
                "unit's id to PARTITION BY, from a table whose rows are all kept, or use the "
                "window on aggregates"
            )
        return upper.add(replace(part, args=tuple(rules.output(rows, arg) for arg in part.args)))

    return Select.over(upper), [term.rewritten(lift) for term in terms]
