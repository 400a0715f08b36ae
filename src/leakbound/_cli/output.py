"""Results on standard output, as text or as strict JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from leakbound._neighbors import Neighbors
from leakbound._numerics.bounds import Bounds

JSON_FORMAT = 1


def print_json(result: Mapping[str, object]) -> None:
    print(json.dumps(_plain({"format": JSON_FORMAT, **result}), indent=2, allow_nan=False))


def _plain(value: object) -> object:
    if isinstance(value, Bounds | Neighbors):
        return _plain(asdict(value))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return "inf" if value == math.inf else value


def print_rows(rows: Sequence[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in rows)
    for label, text in rows:
        print(f"{label:<{width}}  {text}")


def digits_for(tolerance: float) -> int:
    """Enough digits that rounding outward adds little to a bracket of this relative width."""
    return min(max(2 + math.ceil(-math.log10(tolerance)), 5), 17)
