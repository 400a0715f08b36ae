"""Gather what the page says, and fill its template."""

import base64
import io
import math
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from importlib import resources
from typing import TYPE_CHECKING

from leakbound import _checks
from leakbound._accounting.guarantee import DEFAULT_TOLERANCE, account, ignoring_width
from leakbound._accounting.summary import summarise
from leakbound._errors import BadValue
from leakbound._files import FilePath, as_path, write_text
from leakbound._keys import Keys
from leakbound._levels import PureDP
from leakbound._loss.facts import Facts
from leakbound._loss.routes import at_most
from leakbound._mechanisms.base import Composition, Mechanism, compose, require_mechanism
from leakbound._mechanisms.described import MODELS
from leakbound._mechanisms.entries import describe, read_entry, write_entry
from leakbound._numerics.bounds import percent_up, text_down, text_up
from leakbound._plan.plan import Plan

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from leakbound.release import Result

_MOST_LEFT_OUT = 20
"""With more parts than this, accounting for the plan once more without each would be slow."""

_ALWAYS_ASSUMED = (
    "The releases listed are all that is published from these data.",
    "Each release may depend on earlier results, but the plan itself was fixed beforehand.",
    "The noise is exactly as described, and stays secret. Floating-point samplers can leak more.",
    "Whoever holds the data is trusted. Only the outputs are protected, not their timing.",
    "The attacker may know everything else, including the data of every other unit.",
)


@dataclass(frozen=True, kw_only=True)
class Contribution:
    name: str
    description: str
    alone: float
    without: float | None


class Report:
    """What `report` returns. A notebook shows it as the page."""

    def __init__(
        self, plan: Plan, delta: float, tolerance: float, result: "Result | None" = None
    ) -> None:
        self._plan, self._tolerance, self._result = plan, tolerance, result
        self._guarantee = account(plan.mechanism, tolerance=tolerance)
        self._summary = summarise(self._guarantee, delta)
        if result and (cost := vars(result.cost)).get("delta", 0) <= delta and "epsilon" in cost:
            # A plan meets its cost exactly, which a sum of floats may pass by a rounding.
            epsilon = at_most(self._summary.epsilon, cost["epsilon"])
            self._summary = replace(self._summary, epsilon=epsilon)

    def save(self, path: FilePath) -> None:
        """Write the page. It needs no other file and no network."""
        write_text(as_path(path), self.html)

    def figures(self) -> dict[str, "Figure"]:
        """New Matplotlib figures: "tradeoff", "tradeoff_log", "epsilon_delta" and "parts".

        With a posterior draw among the parts there is also "renyi".
        """
        from leakbound._report import figures

        alone = {part.name: part.alone for part in self._contributions}
        return {**self._curves(), "parts": figures.parts(alone, self._summary.delta)}

    @cached_property
    def html(self) -> str:
        import jinja2

        from leakbound.release._text import page_keys

        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters.update(up=text_up, down=text_down, percent=percent_up)
        template = resources.files("leakbound._report").joinpath("page.html").read_text("utf-8")
        mechanism = self._plan.mechanism
        finite = [part.alone for part in self._contributions if part.alone < math.inf]
        return environment.from_string(template).render(
            name=self._plan.name,
            neighbors=mechanism.neighbors,
            release=self._result and page_keys(self._result),
            summary=self._summary,
            unbounded=self._summary.epsilon.upper == math.inf,
            images={name: _data_url(figure) for name, figure in self._curves().items()},
            parts=self._contributions,
            largest=max(finite, default=0) or 1,
            assumptions=[*dict.fromkeys(mechanism._assumptions()), *_ALWAYS_ASSUMED],
        )

    def _curves(self) -> dict[str, "Figure"]:
        from leakbound._report import figures

        return {
            "tradeoff": figures.tradeoff(self._guarantee),
            "tradeoff_log": figures.tradeoff_log(self._guarantee, self._summary),
            "epsilon_delta": figures.epsilon_delta(self._guarantee, self._summary),
            **({"renyi": figures.renyi(draws)} if (draws := self._posterior_draws()) else {}),
        }

    def _posterior_draws(self) -> dict[str, Facts]:
        """The parts that have a model, as if their sampler were exact."""

        def exact(entry: Keys) -> Keys:
            parts = {"parts": [exact(part) for part in entry["parts"]]} if "parts" in entry else {}
            return {key: item for key, item in entry.items() if key != "total_variation"} | parts

        def has_model(entry: Keys) -> bool:
            is_own = entry["kind"] in MODELS or entry["kind"].endswith("_ratio")
            return is_own or any(map(has_model, entry.get("parts", ())))

        return {
            name: read_entry(exact(entry), part.neighbors)._facts()
            for name, part in self._plan.parts.items()
            if has_model(entry := write_entry(part))
        }

    @cached_property
    def _contributions(self) -> list[Contribution]:
        parts = self._plan.parts

        def epsilon(*mechanisms: Mechanism) -> float:
            with ignoring_width():
                guarantee = account(compose(*mechanisms), tolerance=self._tolerance)
                return guarantee.epsilon(self._summary.delta).upper

        contributions = [
            Contribution(
                name=name,
                description=describe(write_entry(part)),
                alone=epsilon(part),
                without=epsilon(*(parts[other] for other in parts if other != name))
                if 1 < len(parts) <= _MOST_LEFT_OUT
                else None,
            )
            for name, part in parts.items()
        ]
        return sorted(contributions, key=lambda part: -part.alone)

    def _repr_html_(self) -> str:
        # A frame keeps the page's style out of the notebook's.
        frame = 'title="Privacy report" sandbox style="width: 100%; height: 40rem; border: 0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'


def report(
    release: "Mechanism | Plan | Result",
    *,
    delta: float | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Report:
    """A page that a person can read: attacks in plain words, curves, parts and assumptions.

    `delta` is where epsilon is stated, and may be left to a plan that has one. The page of a
    table's result shows its values too, and states epsilon at the delta of its cost.

    >>> import leakbound as lb
    >>> "Assumptions" in lb.report(lb.Gaussian(sigma=2), delta=1e-5).html
    True
    """
    result = None
    if not isinstance(release, Plan | Mechanism):
        from leakbound.release import Result

        if isinstance(release, Result):
            usual = vars(release.cost).get(
                "delta", 0.0 if isinstance(release.cost, PureDP) else 1e-6
            )
            result, release = release, Plan(parts=release._parts(), name=release.name, delta=usual)
    if not isinstance(release, Plan):
        mechanism = require_mechanism("the argument", release)
        parts = (mechanism.parts if isinstance(mechanism, Composition) else ()) or (mechanism,)
        release = Plan(parts={f"Part {number}": part for number, part in enumerate(parts, 1)})
    if delta is None and release.delta is None:
        raise BadValue("delta", "is needed, such as 1e-5, to say where epsilon is stated")
    delta = _checks.below_one("delta", release.delta if delta is None else delta)
    return Report(release, delta, tolerance, result)


def _data_url(figure: "Figure") -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
