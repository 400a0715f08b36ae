"""The report on a differential privacy guarantee: epsilon, attack rates, parts, assumptions."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from leakbound._accounting.guarantee import account, upper_epsilon
from leakbound._accounting.runs import (
    Recorder,
    count_steps,
    epsilons_by_step,
    has_shuffled_epochs,
    is_training,
    recorded_in_order,
)
from leakbound._accounting.summary import summarise
from leakbound._core.fields import Keys
from leakbound._core.terminal import printable
from leakbound._mechanisms.base import Mechanism
from leakbound._mechanisms.composition import compose
from leakbound._mechanisms.entries import write_entry
from leakbound._mechanisms.interface import assumptions_of, facts_of
from leakbound._numerics.bounds import percent_up, text_up
from leakbound._plan.plan import Plan, shown_parts
from leakbound._privacy_loss.facts import Facts
from leakbound._privacy_loss.routes import at_most
from leakbound._report.page import Report, data_url
from leakbound._schema.kinds import MODELS
from leakbound._schema.mechanisms import read_entry

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from leakbound.release import Result

_MOST_LEFT_OUT = 20
"""With more parts than this, accounting for the plan once more without each would be slow."""

_FIXED_PLAN = "Each release may depend on earlier results, but the plan was fixed beforehand."
ALWAYS_ASSUMED = (
    "The releases listed are all that is published from these data.",
    "The noise is exactly as described, and stays secret. Floating-point samplers can leak more.",
    "The curator of the data is trusted. Only the outputs are protected, not their timing.",
    "The attacker may know everything else, including the data of every other privacy unit.",
)


@dataclass(frozen=True, kw_only=True)
class Contribution:
    name: str
    description: str
    alone: float
    without: float | None


class PrivacyReport(Report):
    _kind, _template = "Differential privacy report", "privacy.html"

    def __init__(
        self,
        plan: Plan,
        delta: float,
        tolerance: float,
        result: "Result | None" = None,
        recorder: Recorder | None = None,
    ) -> None:
        """Only the `recorder` of a plan knows the order in which its steps were taken."""
        described = plan.mechanism if is_training(plan.mechanism) else None
        self._run = described if recorder is None else recorded_in_order(recorder)
        self._plan, self._tolerance, self._result = plan, tolerance, result
        self._guarantee = account(plan.mechanism, tolerance=tolerance)
        self.summary = summarise(self._guarantee, delta)
        if result and (cost := vars(result.cost)).get("delta", 0) <= delta and "epsilon" in cost:
            # A plan meets its cost exactly, which a sum of floats may pass by a rounding.
            epsilon = at_most(self.summary.epsilon, cost["epsilon"])
            self.summary = replace(self.summary, epsilon=epsilon)

    def figures(self) -> dict[str, "Figure"]:
        from leakbound._report import figures

        alone = {part.name: part.alone for part in self._contributions}
        drawn = {**self._curves(), "parts": figures.parts(alone, self.summary.delta)}
        for name, answer in self._result.queries.items() if self._result else ():
            if answer.synthetic:
                from leakbound._report.synthetic import figures_of

                drawn |= {f"{name} {own}": x for own, x in figures_of(answer.synthetic).items()}
        return drawn

    def __str__(self) -> str:
        summary, neighbors = self.summary, self._plan.mechanism.neighbors
        slack = f", except with probability {summary.slack!r}" if summary.slack else ""
        attacks = ", ".join(
            f"{percent_up(attack.tpr.upper)} at FPR {percent_up(attack.fpr)}"
            for attack in summary.attacks
        )
        lines = [
            self._claim(),
            f"Neighboring data sets differ by {neighbors}.",
            *(
                [f"It also meets Gaussian DP with mu = {text_up(summary.mu.upper, 4)}{slack}."]
                if summary.mu.upper < math.inf
                else []
            ),
            f"Membership inference has a true-positive rate of at most {attacks}.",
            *("", "It covers:", ""),
            *(f"- {text}" for text in self._covered()),
            *("", "It assumes:", ""),
            *(f"- {text}" for text in self._assumptions()),
        ]
        return "\n".join(map(printable, lines))

    def _claim(self) -> str:
        epsilon, delta = self.summary.epsilon.upper, self.summary.delta
        if epsilon == math.inf:
            return f"No finite epsilon is certified at delta = {delta!r}."
        return (
            f"This release is differentially private, with epsilon = {text_up(epsilon)} at "
            f"delta = {delta!r}."
        )

    def _covered(self) -> list[str]:
        parts = shown_parts(self._plan)
        if [part.name for part in parts] == ["Part 1"]:
            return [parts[0].description]
        return [f"{part.name}: {part.description}" for part in parts]

    def _assumptions(self) -> list[str]:
        return [*assumptions_of(self._plan.mechanism), _FIXED_PLAN, *ALWAYS_ASSUMED]

    def _require_replaceable(self, file: Path) -> None:
        if self._result:
            from leakbound.release._results.result import require_safe_to_save

            require_safe_to_save(self._result, file)
        super()._require_replaceable(file)

    def _keys(self) -> Keys:
        from leakbound.release._results.page import page_keys

        mechanism = self._plan.mechanism
        finite = [part.alone for part in self._contributions if part.alone < math.inf]
        return {
            "name": self._plan.name,
            "neighbors": mechanism.neighbors,
            "release": self._result and page_keys(self._result),
            "summary": self.summary,
            "is_shuffled": has_shuffled_epochs(mechanism),
            "unbounded": self.summary.epsilon.upper == math.inf,
            "images": {name: data_url(figure) for name, figure in self._curves().items()},
            "parts": self._contributions,
            "covered": self._covered(),
            "largest": max(finite, default=0) or 1,
            "assumptions": self._assumptions(),
        }

    def _curves(self) -> dict[str, "Figure"]:
        from leakbound._report import figures

        delta, by_step = self.summary.delta, self._epsilons_by_step
        return {
            **({"steps": figures.steps(by_step, delta)} if by_step else {}),
            "tradeoff": figures.tradeoff(self._guarantee),
            "tradeoff_log": figures.tradeoff_log(self._guarantee, self.summary),
            "epsilon_delta": figures.epsilon_delta(self._guarantee, self.summary),
            **({"renyi": figures.renyi(draws)} if (draws := self._posterior_draws()) else {}),
        }

    @cached_property
    def _epsilons_by_step(self) -> dict[int, float]:
        if not self._run or not 1 < count_steps(self._run) < 1e300:
            return {}
        return epsilons_by_step(self._run, self.summary.delta, self.summary.epsilon.upper)

    def _posterior_draws(self) -> dict[str, Facts]:
        """The parts that have a model, as if their sampler were exact."""

        def exact(entry: Keys) -> Keys:
            parts = {"parts": [exact(part) for part in entry["parts"]]} if "parts" in entry else {}
            return {key: item for key, item in entry.items() if key != "total_variation"} | parts

        def has_model(entry: Keys) -> bool:
            is_own = entry["kind"] in MODELS or entry["kind"].endswith("_ratio")
            return is_own or any(map(has_model, entry.get("parts", ())))

        return {
            name: facts_of(read_entry(exact(entry), part.neighbors))
            for name, part in self._plan.parts.items()
            if has_model(entry := write_entry(part))
        }

    @cached_property
    def _contributions(self) -> list[Contribution]:
        parts = shown_parts(self._plan)

        def epsilon(*mechanisms: Mechanism) -> float:
            guarantee = account(compose(*mechanisms), tolerance=self._tolerance)
            return upper_epsilon(guarantee, self.summary.delta)

        contributions = [
            Contribution(
                name=part.name,
                description=part.description,
                alone=epsilon(part.mechanism),
                without=epsilon(*(other.mechanism for other in parts if other is not part))
                if 1 < len(parts) <= _MOST_LEFT_OUT
                else None,
            )
            for part in parts
        ]
        return sorted(contributions, key=lambda part: -part.alone)
