"""Hard designs for a regression, with their true coefficients, and fits that skip the ledger."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

import leakbound as lb
from exact import workload_of
from leakbound import release
from leakbound.release._regression.scan import RecordsScanner

MEANS = {"linear": lambda u: u, "logistic": expit, "count": np.exp}
LAWS = {
    "uniform": (lambda rng, n: rng.uniform(-1, 1, n), (-1, 1)),
    "normal": (lambda rng, n: rng.normal(size=n), (-6, 6)),
    "skewed": (lambda rng, n: rng.lognormal(size=n), (0, 200)),
    "rare": (lambda rng, n: 1.0 * (rng.random(n) < 0.05), (0, 1)),
    "age": (lambda rng, n: rng.uniform(18, 90, n), (0, 1e6)),
    "time": (lambda rng, n: rng.normal(1.7e9, 1e4, n), (0, 1e12)),
}


@dataclass(frozen=True)
class Design:
    """The coefficients are the intercept, those of a and b, and those of two levels of a site."""

    family: str
    rows: int
    truth: tuple
    a: str = "uniform"
    sites: tuple = (0.4, 0.3, 0.3)
    clip: tuple | None = None
    each: int = 1
    """The mean rows of a person. They share a, their site and part of their errors."""
    errors: str = field(default="normal")

    def data(self, rng):
        n = self.rows
        person = np.arange(n)
        if self.each > 1:
            person = np.repeat(person, rng.geometric(1 / self.each, n))[:n]
        a, site = LAWS[self.a][0](rng, n)[person], rng.choice(3, n, p=self.sites)[person]
        data = {"person": person, "a": a, "b": rng.uniform(-1, 1, n), "site": site}
        mean = MEANS[self.family](matrix(data) @ self.truth)
        if self.family == "linear":
            own = LAWS[self.errors][0](rng, n) - (self.errors == "skewed") * np.exp(0.5)
            return data | {"y": mean + own[person]}
        if self.family == "logistic":
            return data | {"y": 1 * (rng.random(n)[person] < mean)}
        return data | {"y": rng.poisson(mean * rng.gamma(8, 1 / 8, n)[person])}

    def query(self, stated):
        keys = {"name": "fit", "family": self.family, "column": "y", "factors": {"site": range(3)}}
        if not stated:
            return release.Regression(features=["a", "b"], **keys)
        features = {"a": LAWS[self.a][1], "b": (-1, 1)}
        most = 10 * self.each if self.each > 1 else None
        return release.Regression(features=features, clip=self.clip, max_rows=most, **keys)

    def fitter(self, cost, stated=True):
        """From data to the low ends, the values and the high ends, and the bounds chosen."""
        people = lb.Neighbors.add_remove(**{"unit": "person"} if self.each > 1 else {})
        workload = workload_of(release.Table("t.csv", neighbors=people), [self.query(stated)], cost)
        (statistic,), (law,) = workload.statistics, workload.laws.values()
        (a, b), y = statistic.design.stated_bounds, statistic.design.stated_clip

        def fit(data):
            ranges = zip(("a", "b", "site", "y"), (a, b, None, y), strict=True)
            records = np.array([np.clip(data[x], *own or (-1e18, 1e18)) for x, own in ranges]).T
            units = data["person"] if self.each > 1 else None
            (fitted,) = law.draw([RecordsScanner(statistic, records, units)])
            table = np.array(fitted.coefficients).T
            if not all(bound.reliable for bound in fitted.bounds):
                # A release would show no interval.
                table[0], table[2] = -np.inf, np.inf
            return table, fitted.bounds

        return fit

    def simulated(self, cost, repeats, stated=True):
        """The low ends, the values and the high ends, each with a row for each repeat."""
        rng, fit = np.random.default_rng(0), self.fitter(cost, stated)
        return np.stack([fit(self.data(rng))[0] for _ in range(repeats)], axis=1)

    def plain_fit(self, data):
        """By Newton's method with halved steps, and with cluster-robust standard errors."""
        x, y, beta = matrix(data), data["y"], np.zeros(5)
        centre, scale = x[:, 1].mean(), x[:, 1].std()
        back = np.eye(5)
        back[:2, 1] = -centre / scale, 1 / scale
        x = x @ back
        for _ in range(200):
            mean = MEANS[self.family](x @ beta)
            slope = {"linear": 1, "logistic": mean * (1 - mean), "count": mean}[self.family]
            inverse = np.linalg.inv(x.T * slope @ x)
            step = inverse @ x.T @ (y - mean)
            beta += step if self.family == "linear" else step / max(np.abs(step).max() * 2, 1)
        scores = np.array([np.bincount(data["person"], column * (y - mean)) for column in x.T])
        return back @ beta, np.linalg.norm(back @ inverse @ scores, axis=1)


def matrix(data):
    site = np.asarray(data["site"])
    return np.c_[np.ones(len(site)), data["a"], data["b"], site == 1, site == 2]


MILD, FEW = (0.3, 0.8, -0.3, 0.4, -0.3), (0.6, 0.39, 0.01)
DESIGNS = {
    "linear": Design("linear", 2000, MILD, clip=(-6, 7)),
    "linear, few rows": Design("linear", 300, MILD, clip=(-6, 7)),
    "linear, a rare level": Design("linear", 800, (0, 1, 0, 1, 3), sites=FEW, clip=(-6, 9)),
    "linear, skewed": Design("linear", 3000, MILD, "skewed", clip=(-5, 200), errors="skewed"),
    "linear, loose bounds": Design("linear", 2000, (1, 0.05, 1, 0, 1), "age", clip=(-4, 13)),
    "linear, times": Design("linear", 2000, (-169000, 1e-4, 1, 0, 1), "time", clip=(990, 1010)),
    "linear, people": Design("linear", 4000, MILD, clip=(-6, 7), each=3),
    "logistic": Design("logistic", 2000, MILD),
    "logistic, few rows": Design("logistic", 300, (0, 2, -1, 1, 0)),
    "logistic, rare labels": Design("logistic", 3000, (-4.5, 1, 0, 1, -1)),
    "logistic, log-odds of -9": Design("logistic", 1500, (0, 0.5, 0, 1, -9)),
    "logistic, log-odds of -4": Design("logistic", 1500, (0, 0.5, 0, 1, -4)),
    "logistic, a reference at -9": Design("logistic", 1500, (-9, 0.5, 0, 9, 8)),
    "logistic, a slope of 25": Design("logistic", 3000, (1, 25, 3, 2, -1)),
    "logistic, a slope of 6": Design("logistic", 3000, (1, 6, 2, 2, -1)),
    "logistic, a rare indicator": Design("logistic", 3000, (0, -7, 1, 1, 0), "rare"),
    "logistic, skewed": Design("logistic", 3000, (-2, 1.5, 1, 1, 0), "skewed"),
    "logistic, people": Design("logistic", 4000, MILD, each=3),
    "count": Design("count", 2000, MILD, clip=(0, 25)),
    "count, large effects": Design("count", 3000, (0, 3, 0.5, 2, -2), clip=(0, 600)),
    "count, rare events": Design("count", 3000, (-3, 1, 0, 1, -5), clip=(0, 6)),
    "count, a rare level": Design("count", 2000, (0, 0.5, 0, 0, 3), sites=FEW, clip=(0, 90)),
}
