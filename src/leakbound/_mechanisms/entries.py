"""Serialize a mechanism as an entry: the table of keys that plans, ledgers and results store.

Reading one back needs every kind of mechanism, so that is in `leakbound._schema`.
"""

import math
from typing import Any

from leakbound._core.fields import Keys
from leakbound._core.schedules import few_lines
from leakbound._mechanisms.base import (
    AsReplace,
    AsZeroOut,
    Grouped,
    Mechanism,
    PoissonSampled,
    Repeated,
    SampledWithoutReplacement,
)
from leakbound._mechanisms.composition import Composition
from leakbound._mechanisms.leaf import Leaf
from leakbound._mechanisms.parallel import Parallel
from leakbound._mechanisms.training.repeat_and_select import RepeatAndSelect

COMBINATORS: dict[str, tuple[type[Mechanism], str | None]] = {
    "poisson_sampled": (PoissonSampled, "sample_rate"),
    "sampled_without_replacement": (SampledWithoutReplacement, "sample_rate"),
    "repeated": (Repeated, "count"),
    "group": (Grouped, "size"),
    "as_replace": (AsReplace, None),
    "as_zero_out": (AsZeroOut, None),
}
"""The keys that call a method on an entry, in the order in which they apply."""


def write_entry(mechanism: Mechanism) -> Keys:
    """The entry, for a table around it that has the mechanism's own neighbors."""
    wrappers: Keys = {}
    inner: Any = mechanism
    for key, (kind, argument) in reversed(COMBINATORS.items()):
        if isinstance(inner, kind):
            wrapper: Any = inner
            wrappers = {key: getattr(wrapper, argument) if argument else True, **wrappers}
            inner = wrapper.mechanism
    if isinstance(inner, Leaf):
        return {**inner._entry(), **wrappers}
    if isinstance(inner, Parallel):
        return {"kind": "parallel", **wrappers, "parts": [*map(write_entry, inner.parts)]}
    keys: Keys = {"kind": "compose"}
    if isinstance(inner, RepeatAndSelect):
        # JSON has no infinity.
        spread = "inf" if inner.shape == math.inf else inner.shape
        keys = {"kind": "repeat_and_select", "mean": inner.mean, "shape": spread}
        inner = inner.mechanism
    # Methods that were called in another order than the keys apply get a table of their own.
    parts = inner.parts if isinstance(inner, Composition) else [inner]
    return {**keys, **wrappers, "parts": [write_entry(part) for part in parts]}


def describe(entry: Keys) -> str:
    """One line of text."""

    def shown(value: object) -> str:
        if isinstance(value, dict) and not {"kind", "family"} & {next(iter(value), "")}:
            return "{" + ", ".join(f"{key} {shown(item)}" for key, item in value.items()) + "}"
        if isinstance(value, dict):
            return describe(value)
        if isinstance(value, list) and len(value) > 8 and isinstance(value[0], dict):
            return f"[{'; '.join(few_lines([*map(shown, value)]))}]"
        if isinstance(value, list | tuple):
            return (
                f"[{'; '.join(map(shown, value))}]" if len(value) <= 8 else f"[{len(value)} items]"
            )
        return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)

    (_, kind), *keys = entry.items()
    return f"{kind} ({', '.join(f'{key} {shown(value)}' for key, value in keys)})"
