"""Confidence intervals of expressions on noisy aggregates, by interval arithmetic.

If each of k aggregates is within its interval, the expression is within its own, so that holds with
probability at least 1 - 0.05 k. For a sum, difference or ratio of counts and sums it holds at 95%,
as it contains the interval of the one linear combination that decides it (Fieller, 1954).
"""

from contextlib import suppress
from dataclasses import replace

from leakbound.release._sql import terms as t
from leakbound.release._sql.analysis.comparisons import compare
from leakbound.release._sql.analysis.functions import extreme
from leakbound.release._sql.relations import Noisy, Relation, Select, definition
from leakbound.release._sql.terms import Term, apply, arithmetic

Ends = tuple[Term, Term]
"""Low and high. An end that is NULL is infinite."""

_RISING = ("tame", "floor", "round", "sqrt", "ln", "log10", "exp", "sign", "same")


class _Unknown(Exception):
    pass


def interval(term: Term) -> Ends | None:
    if not (term.is_noisy and term.type == "number"):
        return None
    # Each end is written out in full, so a long expression only has room for the plainer rule.
    for keeps_open_ends in (True, False):
        with suppress(_Unknown, t.TooComplex):
            return _Intervals(keeps_open_ends).of(term)
    return None


def field_of(term: Term, name: str) -> Term | None:
    """Another field of the row, if the term is one aggregate as it was released."""
    if term.op != "ref":
        return None
    relation, inner = definition(term)
    if inner.op == "estimate":
        return relation.add(replace(inner, value=(inner.value[0], name), is_whole=False))
    is_plain = isinstance(relation, Select) and relation.group is None
    return relation.add(found) if is_plain and (found := field_of(inner, name)) else None


def is_summed_over(term: Term) -> Term | None:
    """1 in the rows that add up all its values, if the term is a key under grouping sets."""
    if term.op != "ref":
        return None
    relation, inner = definition(term)
    if isinstance(relation, Noisy):
        grouping = Term(
            "grouping", "number", value=(inner.value,), span=t.COUNT_SPAN, is_whole=True
        )
        return relation.add(grouping) if inner.op == "key" and relation.sets else None
    is_plain = isinstance(relation, Select) and relation.group is None
    return relation.add(found) if is_plain and (found := is_summed_over(inner)) else None


class _Intervals:
    def __init__(self, keeps_open_ends: bool) -> None:
        self._keeps_open_ends = keeps_open_ends
        self._known: dict[Term, Ends] = {}

    def of(self, term: Term) -> Ends:
        if not term.is_noisy or term.op == "exact":
            return term, term
        if term not in self._known:
            if term.type != "number":
                raise _Unknown
            self._known[term] = self._referred(term) if term.op == "ref" else self._computed(term)
        return self._known[term]

    def _referred(self, term: Term) -> Ends:
        relation, inner = definition(term)
        if isinstance(relation, Noisy):
            if inner.value[0].function == "quantile":
                raise _Unknown
            low, high = (replace(inner, value=(inner.value[0], end)) for end in ("low", "high"))
        elif isinstance(relation, Select) and relation.group is not None:
            raise _Unknown
        elif inner.op == "window":
            return self._windowed(relation, inner)
        else:
            low, high = self.of(inner)
        return relation.add(low), relation.add(high)

    def _windowed(self, relation: Relation, term: Term) -> Ends:
        call, rest = term.value, term.args[term.value.arguments :]
        if not call.arguments or call.function == "count" or any(x.is_noisy for x in rest):
            raise _Unknown
        ends = zip(*map(self.of, term.args[: call.arguments]), strict=True)
        found = []
        for args in ends:
            end = relation.add(replace(term, args=(*args, *rest)))
            if call.function in ("sum", "mean", "min", "max"):
                # These would pass over an infinite end.
                counting = replace(term, value=replace(call, function="count"))
                own = relation.add(replace(counting, args=(*args, *rest)))
                end = t.case([(compare("=", own, relation.add(counting)), end)])
            found.append(end)
        return found[0], found[1]

    def _computed(self, term: Term) -> Ends:
        op, args = term.op, term.args
        if op == "case":
            results = t.results_of(term)
            if any(test.is_noisy for test in args[: -len(results)]):
                return self._hull([one for one in results if not one.is_null])
            lows, highs = zip(*map(self.of, results), strict=True)
            tests = args[: -len(results)]
            return _with(term, *tests, *lows), _with(term, *tests, *highs)
        if op == "coalesce":
            chosen = [(t.logical("not", [t.is_missing(arg)]), self.of(arg)) for arg in args]
            low, high = (t.case([(test, ends[at]) for test, ends in chosen]) for at in (0, 1))
            return low, high
        lows, highs = zip(*map(self.of, args), strict=True)
        if lows == highs == args:
            return term, term
        if op == "nullif":
            return lows[0], highs[0]
        if op == "sqrt":
            lows = (apply("greatest", "number", lows[0], t.number(0)),)
        if op in _RISING:
            return _with(term, *map(t.tame, lows)), _with(term, *map(t.tame, highs))
        if op == "union":
            return _with(term, *lows), _with(term, *highs)
        if op == "greatest":
            return _with(term, *lows), _finite(highs, _with(term, *highs))
        if op == "least":
            return _finite(lows, _with(term, *lows)), _with(term, *highs)
        if op in ("add", "subtract"):
            others = (lows[1], highs[1])[:: 1 if op == "add" else -1]
            return arithmetic(op, lows[0], others[0]), arithmetic(op, highs[0], others[1])
        if op == "abs":
            low = apply("greatest", "number", lows[0], t.negated(highs[0]), t.number(0))
            high = apply("greatest", "number", highs[0], t.negated(lows[0]))
            return low, _finite([*lows, *highs], high)
        if op in ("multiply", "divide"):
            left, right = (lows[0], highs[0]), (lows[1], highs[1])
            if op == "multiply" and left[0] == left[1]:
                left, right = right, left
            if right[0] == right[1]:
                return _scaled(op, left, right[0])
            ends = _corners(op, left, right)
            return _of_positives(op, left, right, ends) if self._keeps_open_ends else ends
        raise _Unknown

    def _hull(self, results: list[Term]) -> Ends:
        if not results:
            raise _Unknown
        lows, highs = zip(*map(self.of, results), strict=True)
        low, high = apply("least", "number", *lows), apply("greatest", "number", *highs)
        return _finite(lows, low), _finite(highs, high)


def _with(term: Term, *args: Term) -> Term:
    return apply(term.op, "number", *args, value=term.value, is_whole=term.is_whole)


def _finite(ends: "list[Term] | tuple[Term, ...]", result: Term) -> Term:
    return t.case([(t.logical("or", [t.is_missing(end) for end in ends]), t.NULL)], result)


def _scaled(op: str, ends: Ends, by: Term) -> Ends:
    low, high = (arithmetic(op, end, by) for end in ends)
    if by.op == "literal" and by.value:
        return (low, high) if by.value > 0 else (high, low)
    is_negative = compare("<", by, t.number(0))
    return t.case([(is_negative, high)], low), t.case([(is_negative, low)], high)


def _corners(op: str, left: Ends, right: Ends) -> Ends:
    corners = list(dict.fromkeys(arithmetic(op, x, y) for x in left for y in right))
    unbounded = [t.is_missing(end) for end in dict.fromkeys([*left, *right])]
    if op == "divide":
        zero = t.number(0)
        has_zero = [compare("<=", right[0], zero), compare(">=", right[1], zero)]
        unbounded.append(t.logical("and", has_zero))
    low, high = (
        t.case([(t.logical("or", unbounded), t.NULL)], extreme(end, *corners))
        for end in ("least", "greatest")
    )
    return low, high


def _of_positives(op: str, left: Ends, right: Ends, otherwise: Ends) -> Ends:
    """A cap leaves a small group's total open above, and it still has a product or a ratio."""
    zero = t.number(0)
    is_positive = t.logical("and", [compare(">=", left[0], zero), compare(">", right[0], zero)])
    if op == "divide":
        low = t.case([(t.is_missing(right[1]), zero)], arithmetic(op, left[0], right[1]))
        high = arithmetic(op, left[1], right[0])
    else:
        low, high = arithmetic(op, left[0], right[0]), arithmetic(op, left[1], right[1])
    return t.case([(is_positive, low)], otherwise[0]), t.case([(is_positive, high)], otherwise[1])
