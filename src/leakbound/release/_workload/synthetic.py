"""A synthetic copy within a workload: the domains that were chosen for it, and its answer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from leakbound._data.grammar import EPOCH
from leakbound.release._measure.measurements import SIGNIFICANCE, Law, Measurement
from leakbound.release._measure.private_bounds.bins import ChosenDomain
from leakbound.release._measure.synthesis import (
    CHOICE,
    PARTS,
    ROWS,
    TYPES,
    Synthesis,
    SynthesisLaw,
    SynthesisMeasurement,
)
from leakbound.release._queries.base import Measured
from leakbound.release._results.answer import LIKE_EMPTY, Answer, Noise, Row
from leakbound.release._statistics.chosen import ChosenBound
from leakbound.release._statistics.scope import UNBOUNDED, Group, Scope
from leakbound.release._synthetic.domain import Domain, labels_of
from leakbound.release._synthetic.variables import DAYS, Categories, Numbers, Variable

_ON_THE_COPY = (
    "The values are each column's noisy counts. To draw rows, use the answer's synthesize, or give "
    "the result's JSON to `leakbound synthesize`. They keep the "
    "marginals that were measured, up to their noise; other relations between columns are weakened "
    "or lost, and an analysis of the rows has no valid intervals. A number is clipped, and its "
    "place within its bin is unrelated to the other columns. "
    "A category that is not listed or not selected counts as missing."
)


def settled_variables(
    measurement: SynthesisMeasurement,
    groups: Mapping[Scope, Sequence[Group]],
    measured: Mapping[Measurement, Measured],
) -> list[Variable]:
    variables = list(measurement.statistic.variables)
    for at, chooser in measurement.choosers.items():
        variable, found = variables[at], measured[chooser]
        if isinstance(variable, Categories):
            texts = [str(text) for (text,) in groups[chooser.statistic.scope]]
            commonest = sorted(range(len(texts)), key=lambda place: -found.values[place])
            cells = tuple(texts[place] for place in sorted(commonest[: variable.most]))
            keys = sorted(zip(cells if variable.is_text else labels_of(cells), cells, strict=True))
            labels, cells = tuple(label for label, _ in keys), tuple(cell for _, cell in keys)
            variables[at] = replace(variable, cells=cells, labels=labels)
        else:
            own = found.outcome
            assert isinstance(own, ChosenDomain)
            variables[at] = replace(variable, edges=tuple(own.edges), is_chosen=True, tail=own.tail)
    return variables


def synthetic_answer(
    answer: Answer,
    measurement: SynthesisMeasurement,
    law: Law,
    unit: str,
    measured: Mapping[Measurement, Measured] | None,
) -> Answer:
    """`answer` has a noise for each part, of which the first is the measurement's."""
    assert isinstance(law, SynthesisLaw)
    statistic, others = measurement.statistic, answer.noise[1:]
    if measured is None:
        rows = None if statistic.max_rows == UNBOUNDED else statistic.max_rows
        notes = [f"The model will have at most {statistic.max_cells:,} cells."]
        if rows is None:
            notes.append(f"The noise will grow with the rows that a {unit} keeps; state max_rows.")
        return replace(answer, noise=(*_noises(law, rows), *others), notes=tuple(notes))
    copy: Synthesis = measured[measurement].values[0]
    rows, model = copy.max_rows, copy.model
    bounds = _bounds(measurement, law, copy, measured)
    notes = [
        f"The model has {model.fitted.tree.cells:,} cells, for about {model.rows:,} rows.",
        *_on_domains(measurement, measured, model.domains),
    ]
    notes += [
        f"The missing values of {one.name} are filled in at random from its other values."
        for one in model.domains
        if one.fill
    ]
    if statistic.scope.unit:
        chosen = "" if copy.cut is None else ", a bound that was chosen privately"
        notes.append(
            f"Each {unit} keeps at most {rows:,} of its rows{chosen}, and the intervals leave out "
            "any bias from that. The copy's rows are not grouped by unit."
        )
    ones = model.marginals[: len(model.domains)]
    cells = sum(map(sum, copy.codes))
    total, deviation = sum(sum(one.counts) for one in ones), ones[0].deviation
    is_empty = total <= 4 * deviation * math.sqrt(cells) + rows * law.error(1e-3)
    return replace(
        answer,
        rows=tuple(_rows(law, copy)),
        noise=(*_noises(law, rows), *others),
        notes=(*([LIKE_EMPTY] if is_empty else []), *notes, _ON_THE_COPY),
        bounds=tuple(bounds),
        may_be_empty=is_empty,
        synthetic=model,
    )


def _noises(law: SynthesisLaw, rows: int | None) -> Iterator[Noise]:
    for step, times in law.times.items():
        sizes: Sequence[Any]
        if step == CHOICE:
            distribution, move = "exponential mechanism", law.sensitivity_of_scores(1) / PARTS
            scale = 2 * move / law.range
            sizes = move, move, scale, scale * math.log(law.most_candidates / SIGNIFICANCE)
        else:
            noise = law.noises[step]
            distribution, sizes = (
                noise.distribution,
                (noise.l1, noise.l2, noise.scale, noise.error()),
            )
        factor = 1 if step in (ROWS, TYPES) else rows
        l1, l2, spread, error = (size * factor if factor else None for size in sizes)
        label = f"{step} ({times})"
        yield Noise(
            statistic=label, distribution=distribution, l1=l1, l2=l2, scale=spread, error=error
        )


def _rows(law: SynthesisLaw, copy: Synthesis) -> Iterator[Row]:
    for domain, one, codes in zip(
        copy.model.domains, copy.model.marginals, copy.codes, strict=False
    ):
        for label, count, merged in zip(domain.labels, one.counts, codes, strict=True):
            # A union bound, over the noisy counts that were added up.
            error = copy.max_rows * merged * law.error(SIGNIFICANCE / merged)
            low, high = math.floor(count - error), math.ceil(count + error)
            keys = {"column": domain.name, "level": label}
            yield Row(keys=keys, value=round(count), low=low, high=high)


def _bounds(
    measurement: SynthesisMeasurement,
    law: SynthesisLaw,
    copy: Synthesis,
    measured: Mapping[Measurement, Measured],
) -> Iterator[ChosenBound]:
    if copy.cut is not None:
        yield ChosenBound(
            statistic="rows",
            kind="L1 cap",
            high=copy.max_rows,
            cut=round(copy.cut),
            cut_error=math.ceil(law.error_of_cut),
            reliable=True,
        )
    for at, chooser in measurement.choosers.items():
        if outcome := measured[chooser].outcome:
            name = measurement.statistic.variables[at].column.name
            yield replace(outcome.bounds[-1], statistic=name)


def _on_domains(
    measurement: SynthesisMeasurement,
    measured: Mapping[Measurement, Measured],
    domains: Sequence[Domain],
) -> Iterator[str]:
    for at, chooser in measurement.choosers.items():
        variable, found = measurement.statistic.variables[at], measured[chooser]
        name = variable.column.name
        if isinstance(variable, Numbers) and found.outcome:
            bound = found.outcome.bounds[-1]
            low, high = (_end(variable, end or 0) for end in (bound.low, bound.high))
            least, most = bound.low or 0, bound.high
            if bound.reliable and (usual := _only_value(domains[at], least, most)) is not None:
                has_others = any(
                    x and not least <= x[0] <= x[1] <= most for x in domains[at].levels
                )
                yield f"Nearly all values of {name} are {_end(variable, usual)}. " + (
                    "The others are placed roughly; state its clip, or list its values."
                    if has_others
                    else "Any others were too few to place; state its clip, or list its values."
                )
            elif bound.reliable:
                clipped = f" About {bound.cut:,} of its values lie beyond, and join its end bins."
                is_cut = (bound.cut or 0) > (bound.cut_error or 0)
                yield f"The range chosen for {name} is {low} to {high}.{clipped if is_cut else ''}"
            else:
                yield f"Too few units were seen to choose a range for {name}; state its clip."
        elif not found.values:
            yield f"No category of {name} was common enough to be selected; list them."
        elif isinstance(variable, Categories) and len(found.values) > variable.most:
            yield f"Only the {variable.most:,} commonest keys of {name} are kept; see max_keys."


def _only_value(domain: Domain, low: float, high: float) -> int | None:
    """The one value that a chosen range can stand for, if it is that narrow."""
    is_narrow = domain.kind != "float" or high - low < 1e-11
    return math.ceil(low) if is_narrow and math.ceil(low) == math.floor(high) else None


def _end(variable: Numbers, end: float) -> str:
    if variable.column.kind == "date":
        return str(EPOCH + timedelta(min(max(math.floor(end), DAYS[0]), DAYS[1])))
    return f"{end:.15g}"
