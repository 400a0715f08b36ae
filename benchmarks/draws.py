"""Time and score logistic draws beside scikit-learn and diffprivlib. Exits 1 on a missed target."""

import statistics
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from diffprivlib.models import LogisticRegression as PrivateLogistic
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import leakbound as lb
from leakbound import posterior
from measure import finish, print_versions, table, timed, verdict

BOUNDS = {
    "coinsurance": (0, 100),
    "age": (0, 65),
    "female": (0, 1),
    "education": (0, 20),
    "income": (0, 30_000),
    "chronic": (0, 40),
}
REPEATS = 100


def synthetic(rows, coefficients):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows, coefficients - 1))
    y = rng.logistic(size=rows) < x @ rng.normal(size=coefficients - 1) * 3 / coefficients**0.5
    frame = pd.DataFrame(x).add_prefix("x")
    model = posterior.Logistic(
        column="y", features=dict.fromkeys(frame, (-1, 1)), expected_rows=rows
    )
    return model.calibrated(lb.ApproxDP(epsilon=1, delta=1e-6)), frame.assign(y=y.astype(int))


def speed():
    model, frame = synthetic(10**5, 10)

    def fit():
        return LogisticRegression().fit(frame.drop(columns="y"), frame.y)

    rounds = [(timed(model.draw, frame, repeats=1)[1], timed(fit, repeats=1)[1]) for _ in range(15)]
    seconds, theirs = map(statistics.median, zip(*rounds, strict=True))
    verdict(
        f"A draw of 10 coefficients from 1e5 rows takes {seconds * 1e3:.0f} ms; "
        "over scikit-learn's fit (target 5)",
        f"{seconds / theirs:.1f}",
        seconds <= 5 * theirs,
    )
    model, frame = synthetic(10**4, 50)
    seconds = timed(model.draw, frame, repeats=1)[1]
    verdict("Seconds for 50 coefficients and 1e4 rows", f"{seconds:.0f}", True)


def accuracy():
    """Whether a person saw a doctor in their first year, over random splits of 70% and 30%."""
    people = pd.read_csv(Path(__file__).parents[1] / "examples/randhie.csv").drop_duplicates(
        "person"
    )
    people = people.dropna(subset=list(BOUNDS)).assign(seen=lambda t: (t.visits > 0).astype(int))
    low, high = np.array(list(BOUNDS.values())).T

    def scaled(part):
        return (2 * (part[list(BOUNDS)].to_numpy() - low) / (high - low) - 1).clip(-1, 1)

    def by_estimator(make):
        return lambda train, test: (
            make().fit(scaled(train), train.seen).predict_proba(scaled(test))[:, 1]
        )

    def by_draw(model):
        return lambda train, test: model.draw(train).predict(test)

    contenders = {
        "The commonest label": lambda train, test: np.full(len(test), train.seen.mean()),
        "scikit-learn, not private": by_estimator(LogisticRegression),
    }
    for epsilon in (1, 3):
        model = posterior.Logistic(column="seen", features=BOUNDS, expected_rows=4000)
        contenders[f"leakbound, epsilon {epsilon}, delta 1e-6"] = by_draw(
            model.calibrated(lb.ApproxDP(epsilon=epsilon, delta=1e-6))
        )
        contenders[f"diffprivlib, epsilon {epsilon}, delta 0"] = by_estimator(
            lambda epsilon=epsilon: PrivateLogistic(epsilon=epsilon, data_norm=len(BOUNDS) ** 0.5)
        )
    table("model", "test accuracy", "test log-loss")
    for name, predict in contenders.items():
        scores = []
        for seed in range(REPEATS):
            train = people.sample(frac=0.7, random_state=seed)
            test = people.drop(train.index)
            chances = predict(train, test)
            scores.append((((chances > 0.5) == test.seen).mean(), log_loss(test.seen, chances)))
        means, errors = np.mean(scores, axis=0), np.std(scores, axis=0) / REPEATS**0.5
        print(f"| {name} | {means[0]:.2%} ± {errors[0]:.2%} | {means[1]:.4f} ± {errors[1]:.4f} |")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="diffprivlib|sklearn")
    print_versions("scikit-learn", "diffprivlib")
    print()
    speed()
    accuracy()
    finish()
