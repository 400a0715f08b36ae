"""A regression's exact sums, which no public function shows, and a plain reference for them."""

import math
from collections import Counter, defaultdict
from contextlib import contextmanager

import numpy as np

from exact import COST, SALT, exact_statistics, opened, salted, workload_of
from leakbound import release
from leakbound.release._regression.scan import ROWS, NewtonScan, RegressionRows, Ruler

FEATURES = {"a": (-3, 7), "b": (0, 1e-9)}
FACTORS = {"site": [3, 1, 2], "it's": ["x'y", "${z}"]}
RESPONSES = {
    "linear": {"column": "y", "clip": (-5, 20)},
    "logistic": {"column": "label", "categories": ["no", "yes"]},
    "count": {"column": "y", "clip": (0, 12)},
}
EXTREMES = [math.inf, -math.inf, 1.7e308, -1.7e308, 5e-324, -5e-324, 1e-200, -0.0, 2.0, 5e-10]


UNSTATED = {"features": list(FEATURES), "clip": None}
RULERS = [
    Ruler(ROWS, 0.99, 1, 80, per_octave=4),
    Ruler(0, 0.0, 0.7 * 2.0**-60, 125, per_octave=1),
    Ruler(0, 2.1, 0.37, 5),
    Ruler(1, 0.0, 1e20, 3),
    Ruler(1, 1e-10, 1e-38, 200, per_octave=1),
]


def query(family, **keys):
    columns = {"features": FEATURES, "factors": FACTORS, **RESPONSES[family]}
    return release.Regression(name="fit", family=family, **columns | keys)


def records(count, seed=0):
    """People have up to three rows each."""
    rng = np.random.default_rng(seed)

    def number(low, high):
        options = [*EXTREMES, None]
        return options[rng.integers(len(options))] if rng.random() < 0.3 else rng.uniform(low, high)

    return [
        {
            "person": at // 3,
            "a": number(-4, 8),
            "b": number(0, 1e-9),
            "site": [1, 2, 3, 3, None][rng.integers(5)],
            "it's": ["x'y", "${z}"][rng.integers(2)],
            "y": number(-6, 22),
            "label": ["no", "yes"][rng.integers(2)],
        }
        for at in range(count)
    ]


def scans(family, max_rows=1, **keys):
    """An ordinary one under each norm, and two at the limits of what noise could lead to."""
    rng, tiny = np.random.default_rng(0), 2.0**-40
    clip = RESPONSES[family].get("clip", (0, 1))
    design = query(family, **keys)._design.within(FEATURES.values(), clip)

    def scan(effects, centres, scales, *rest):
        named = dict(zip(("norm", "gradient_bound", "hessian_bound"), rest, strict=True))
        named |= {"design": design, "max_rows": max_rows}
        return NewtonScan(
            effects=effects, centres=np.array(centres), scales=np.array(scales), **named
        )

    return [
        scan(rng.normal(size=8) / 2, [0.1, -0.3], [1.5, 2.0], 2, 4.0, 3.0),
        scan(rng.normal(size=8) / 2, [0.1, -0.3], [1.5, 2.0], 1, 6.0, 9.0),
        scan(rng.choice([-1e6, 1e6], 8), [-1.0, 1.0], [1e6, 1e6], 2, 1e-3, 1e-13),
        scan(rng.choice([-tiny, tiny], 8), [tiny, -tiny], [0.7, 0.7], 1, 1e12, 1e14),
    ]


@contextmanager
def scanner_of(table, fit):
    workload = workload_of(table, [fit], COST)
    (rows,) = (one for one in workload.statistics if isinstance(one, RegressionRows))
    with opened(table, workload.columns) as backend, salted(SALT):
        yield exact_statistics(backend, [rows], workload.columns)[rows][()]


def sums(scanner, scan):
    found = (*scanner.derivatives(scan), scanner.score_products(scan))
    return [np.asarray(one, dtype=object) for one in found]


def complete(rows, family):
    names = (*FEATURES, *FACTORS, RESPONSES[family]["column"])
    return [row for row in rows if None not in map(row.get, names)]


def histograms(rows, family, most):
    """Of people's rows under `RULERS`, with no bounds stated."""
    rows = complete(rows, family)
    sizes = Counter(row["person"] for row in rows)
    n = np.array([sizes[row["person"]] for row in rows])
    cells = np.array([[row[name] for name in FEATURES] for row in rows]).clip(-(2.0**62), 2.0**62)
    values = np.c_[np.where(abs(cells) < 1e-100, 0, cells), n]
    return [
        np.bincount(
            one.edges[1:-1].searchsorted(values[:, one.column], "right"),
            1 / np.maximum(n, most),
            2 * one.half,
        )
        for one in RULERS
    ]


def reference(rows, family, scan, people=False):
    """The gradient, the Hessian and the products of scores, by the textbook's formulas."""
    rows = complete(rows, family)
    sizes = Counter(row["person"] for row in rows)

    def scaled(value, low, high):
        return (min(max(value, low), high) - (low + high) / 2) / (high - low) * 2

    hessian, scores, keys = np.zeros((8, 8)), defaultdict(float), RESPONSES[family]
    for at, row in enumerate(rows):
        cells = [row[name] * (abs(row[name]) > 1e-100) for name in FEATURES]
        if any(not low <= cells[place] <= high for place, (low, high) in scan.design.narrowed):
            continue
        x = np.array([scaled(row[name], *bounds) for name, bounds in FEATURES.items()])
        levels = [row[name] == level for name, own in FACTORS.items() for level in own]
        u = min(max(np.r_[1, x, levels] @ scan.effects, -30), 30)
        if family == "linear":
            y, ends, mean, slope = scaled(row["y"], *keys["clip"]), (-1, 1), u, 1
        elif family == "logistic":
            y, ends, mean = row["label"] == "yes", (0, 1), 1 / (1 + math.exp(-u))
            slope = 1 / (2 * math.cosh(u / 2)) ** 2
        else:
            y, ends = min(max(row["y"], 0), 12), (0, 12)
            mean = slope = min(math.exp(u), 12 * math.e)
        z = np.r_[1, (x - scan.centres) * scan.scales, levels]
        length, worst = np.linalg.norm(z, scan.norm), max(abs(end - mean) for end in ends)
        bounds = scan.gradient_bound / (worst * length), scan.hessian_bound / (slope * length**2)
        weight = min(1, *bounds) * (min(scan.max_rows / sizes[row["person"]], 1) if people else 1)
        scores[row["person"] if people else at] += weight * (y - mean) * z / scan.gradient_bound
        hessian += weight * slope * np.outer(z, z) / scan.hessian_bound
    each = np.array(list(scores.values()))
    return [each.sum(axis=0), hessian, each.T @ each / scan.max_rows**2]
