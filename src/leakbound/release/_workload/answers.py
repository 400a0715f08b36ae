"""Post-processing: from a workload's noisy statistics to its answers and confidence intervals."""

import math
from dataclasses import replace
from fractions import Fraction

from leakbound._mechanisms.entries import write_entry
from leakbound._numerics.bounds import enclose_root
from leakbound.release._measure.capped_linear import LinearErrors
from leakbound.release._measure.matrix_mechanism import LinearLaw
from leakbound.release._measure.measurements import Law
from leakbound.release._measure.posterior import ChoosingLaw, DrawLaw, PosteriorMeasurement
from leakbound.release._measure.private_bounds.noise import AdaptiveLaw, RealNoise, Settled
from leakbound.release._measure.private_bounds.totals import CapMeasurement
from leakbound.release._measure.synthesis import SynthesisMeasurement
from leakbound.release._queries.base import Part, Query
from leakbound.release._queries.posterior import Posterior
from leakbound.release._results.answer import CAPPED, Answer, Noise
from leakbound.release._results.result import Result
from leakbound.release._statistics.chosen import TOO_ALIKE, ChosenBound
from leakbound.release._workload.emptiness import judged
from leakbound.release._workload.notes import ON_OPEN_ENDS, doubt_on, note_on_chosen, notes_on
from leakbound.release._workload.synthetic import synthetic_answer
from leakbound.release._workload.workload import NoisyStatistics, Workload


def result_of(workload: Workload, name: str, noisy: NoisyStatistics | None) -> Result:
    """With no noisy statistics, this is the dry run."""
    answers = {}
    for query in workload.queries:
        answer = _without_values(workload, query, not noisy)
        if isinstance(first := workload.parts[query.name][0].measurement, SynthesisMeasurement):
            law, measured = workload.laws[first], noisy.measured if noisy else None
            answer = synthetic_answer(answer, first, law, workload.neighbors.unit, measured)
        elif noisy:
            answer = _with_values(answer, workload, query, noisy)
        answers[query.name] = answer
    return Result(
        name=name,
        status="new" if noisy else "dry_run",
        cost=workload.cost,
        neighbors=workload.neighbors,
        queries=answers,
        _entries={name: write_entry(part) for name, part in workload.mechanisms().items()},
    )


def _without_values(workload: Workload, query: Query, is_dry: bool) -> Answer:
    rows, laws = workload.rows[query.name], workload.laws
    selection = workload.selections.get(rows.scope)
    threshold = selection.threshold(laws[selection.counts]) if selection else None
    law = laws[workload.parts[query.name][0].measurement]
    choosing = {
        part.label: own
        for part in workload.parts[query.name]
        if isinstance(own := laws[part.measurement], AdaptiveLaw)
    }
    chooses = bool(choosing) or isinstance(law, ChoosingLaw)
    notes = list(notes_on(query, rows, workload.neighbors.unit, threshold, chooses))
    if is_dry:
        notes += [own.forecast(label) for label, own in choosing.items()]
    return Answer(
        kind=query._kind,
        rows=(),
        removed=(),
        noise=tuple(
            _noise(part, laws[part.measurement])
            for part in workload.all_parts(query.name)
            if not isinstance(part.measurement, PosteriorMeasurement)
        ),
        model=law.model if isinstance(law, DrawLaw) else None,
        key_threshold=threshold,
        notes=tuple(notes),
    )


def _with_values(
    answer: Answer, workload: Workload, query: Query, noisy: NoisyStatistics
) -> Answer:
    scope = workload.rows[query.name].scope
    own = [noisy.measured[part.measurement] for part in workload.parts[query.name]]
    rows = query._answer([scope.labels(group) for group in noisy.groups[scope]], own)
    removed = (
        replace(row, high=math.inf) if part.label in CAPPED else row
        for part in workload.biases[query.name]
        for row in noisy.measured[part.measurement].rows([{"measure": part.label}])
    )
    answer = query._completed(replace(answer, rows=tuple(rows), removed=tuple(removed)), own)
    if isinstance(query, Posterior):
        chosen = (note_on_chosen(bound, workload.neighbors.unit) for bound in answer.bounds)
        answer = replace(answer, notes=(*chosen, *answer.notes))
    if any(one.outcome for one in own):
        answer = _with_chosen(answer, workload, query, noisy)
    return judged(answer, own, noisy.measured.values(), noisy.groups)


def _with_chosen(
    answer: Answer, workload: Workload, query: Query, noisy: NoisyStatistics
) -> Answer:
    """With the bounds that were chosen, and the sizes of the noise that follow from them."""
    bounds: list[ChosenBound] = []
    noise: list[Noise] = []
    for part in workload.all_parts(query.name):
        measured = noisy.measured[part.measurement]
        if not (outcome := measured.outcome):
            noise.append(_noise(part, measured.law))
            continue
        bounds += outcome.bounds
        noise += map(_settled_noise, outcome.statistics)
    rows = answer.rows
    notes = (*(note_on_chosen(bound, workload.neighbors.unit) for bound in bounds), *answer.notes)
    if doubt := doubt_on(bounds, query):
        rows = tuple(replace(row, low=None, high=None, caution=doubt[0]) for row in rows)
        # A cap on a quantile's rows only weighs its units anew.
        if doubt[0] != TOO_ALIKE and query._has_intervals:
            rows = tuple(replace(row, value=None) for row in rows)
        notes = (doubt[1], *notes)
    elif any(math.inf in (-(row.low or 0), row.high) for row in rows):
        notes = (ON_OPEN_ENDS, *notes)
    return replace(answer, rows=rows, noise=tuple(noise), notes=notes, bounds=tuple(bounds))


def _settled_noise(settled: Settled) -> Noise:
    law, unit = settled.noise, settled.unit
    if isinstance(law, RealNoise | LinearErrors):
        l1, l2 = law.l1, law.l2
    elif law.sensitivity:
        l1 = l2 = law.sensitivity.l1
    else:
        sizes = dict.fromkeys(("l1", "l2", "scale", "error"))
        return Noise(statistic=settled.label, distribution=law.distribution, **sizes)
    return Noise(
        statistic=settled.label,
        distribution=law.distribution,
        l1=l1 * unit,
        l2=l2 * unit,
        scale=(law.scale or 0) * unit,
        error=settled.error(),
    )


def _noise(part: Part, law: Law) -> Noise:
    """In the data's own units, which are not known before a bound is chosen."""
    if isinstance(law, AdaptiveLaw) and not isinstance(part.measurement, CapMeasurement):
        return _settled_noise(Settled(part.label, law.noise, 1.0, ()))
    sizes: dict[str, float | None] = dict.fromkeys(("l1", "l2", "scale", "error"))
    if law.sensitivity is not None and law.scale is not None:
        step = Fraction(law.step) if isinstance(law, LinearLaw) else part.measurement.statistic.step
        l2 = enclose_root(law.sensitivity.l2_squared).upper
        in_steps = zip(sizes, (law.sensitivity.l1, l2, law.scale, law.error()), strict=True)
        sizes = {key: float(Fraction(size) * step) for key, size in in_steps}
    return Noise(statistic=part.label, distribution=law.distribution, **sizes)
