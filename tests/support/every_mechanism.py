"""One example or more of each mechanism. Whatever is listed here is covered by every law."""

import leakbound as lb
from leakbound import correlated, flow, posterior, tradeoff
from leakbound._mechanisms.parallel import Parallel


def run(**options):
    return lb.dpsgd(noise_multiplier=1.5, sample_rate=0.05, steps=20, **options)


REPLACE, ZERO_OUT = lb.Neighbors.replace(), lb.Neighbors.zero_out(unit="client")

EVERY_MECHANISM = {
    "gaussian": lb.Gaussian(sigma=4, sensitivity=2),
    "laplace": lb.Laplace(scale=3, sensitivity=2),
    "logistic": lb.Logistic(scale=3, sensitivity=2),
    "discrete_gaussian": lb.DiscreteGaussian(sigma=3, sensitivity=2),
    "wide_discrete_gaussian": lb.DiscreteGaussian(sigma=1e6, sensitivity=300_000),
    "discrete_laplace": lb.DiscreteLaplace(scale=5, sensitivity=3),
    "randomized_response": lb.RandomizedResponse(epsilon=1, categories=4, neighbors=REPLACE),
    "shuffled_reports": lb.ShuffledReports(epsilon=2, reports=1000),
    "shuffled_responses": lb.ShuffledReports(epsilon=1, reports=60, categories=4),
    "channel": flow.Channel([[0.5, 0.3, 0.2], [0.2, 0.5, 0.3], [0.3, 0.3, 0.4]]).mechanism(),
    "bounded_range": lb.BoundedRange(epsilon=0.8),
    "gaussian_mixture": lb.GaussianMixture(
        sigma=3, sensitivities=[0, 1, 2.5], probabilities=[0.5, 0.3, 0.2]
    ),
    "pure": lb.Declared(lb.PureDP(epsilon=0.5)),
    "approximate": lb.Declared(lb.ApproxDP(epsilon=0.5, delta=1e-9)),
    "zcdp": lb.Declared(lb.ZCDP(rho=0.05)),
    "gdp": lb.Declared(lb.GDP(mu=0.4)),
    "renyi": lb.Declared(lb.RenyiDP(order=16, divergence=0.5)),
    "renyi_curve": lb.Declared(lb.RenyiCurve(orders=[2, 8, 32], divergences=[0.05, 0.25, 1.5])),
    "named_curve": lb.Declared(tradeoff.logistic(shift=0.7)),
    "lopsided_curve": lb.Declared(tradeoff.from_points([0, 0.25, 1], [1, 0.625, 0])),
    "poisson": run(),
    "poisson_replace": run(neighbors=REPLACE),
    "poisson_group": run(group_size=3),
    "fixed": run(sampling="fixed", dataset_size=1000),
    "fixed_replace": run(sampling="fixed", neighbors=REPLACE),
    "fixed_group": run(sampling="fixed", group_size=2, dataset_size=1000),
    "shuffle": run(sampling="shuffle", neighbors=ZERO_OUT),
    "allocation": lb.dpsgd(noise_multiplier=1.5, sample_rate=0.1, steps=25, sampling="allocation"),
    "fixed_allocation": lb.dpsgd(
        noise_multiplier=3, dataset_size=99, batch_size=10, epochs=3, sampling="fixed_allocation"
    ),
    "chosen_steps": lb.RandomAllocation(
        noise_multiplier=3, steps=11, participations=2, neighbors=REPLACE
    ),
    "parallel": Parallel(parts=(lb.Laplace(scale=1).poisson_sampled(0.5), lb.Gaussian(sigma=3))),
    "sampled_laplace": lb.Laplace(scale=1).poisson_sampled(0.1).repeated(10),
    "sampled_composition": lb.Laplace(scale=2).repeated(3).poisson_sampled(0.2),
    "group_of_sampled": lb.Laplace(scale=2).poisson_sampled(0.2).group(3),
    "fixed_size_sample": lb.Laplace(scale=2, neighbors=REPLACE)
    .repeated(2)
    .sampled_without_replacement(0.2),
    "truncated_poisson": lb.TruncatedPoisson(
        noise_multiplier=2, sample_rate=0.1, steps=1, dataset_size=200, max_batch_size=30
    ),
    "tree": lb.TreeAggregation(noise_multiplier=6, steps=100, neighbors=ZERO_OUT),
    "tree_of_epochs": lb.TreeAggregation(
        noise_multiplier=9, steps=100, participations=3, min_separation=21, neighbors=REPLACE
    ),
    "correlated": correlated.CorrelatedNoise(
        noise_multiplier=6,
        strategy=correlated.blt(steps=50, decays=[0.9, 0.5], scales=[0.2, 0.3]),
        min_separation=20,
        independent_schedules=True,
    ),
    "cyclic_poisson": correlated.CorrelatedNoise(
        noise_multiplier=2,
        strategy=correlated.from_coefficients([1, 0.6, 0.3], steps=30),
        sample_rate=0.02,
    ),
    "selection": lb.RepeatAndSelect(lb.Laplace(scale=4), mean=5, shape=1),
    "offset_zcdp": lb.OffsetZCDP(rho=0.05, offset=0.1),
    "uniform_blank": lb.RandomizedResponse(
        epsilon=1, categories=4, uniform_blank=True, neighbors=ZERO_OUT
    ),
    "as_zero_out": lb.Laplace(scale=1).poisson_sampled(0.3).as_zero_out(),
    "bounded_ratio": posterior.BoundedRatio(width=0.7),
    "sub_gaussian_ratio": posterior.SubGaussianRatio(variance=0.1),
    "sub_exponential_ratio": posterior.SubExponentialRatio(variance=0.05, scale=0.02),
    "convex_lipschitz": posterior.ConvexLipschitz(lipschitz=2, prior_scale=0.3, tempering=0.5),
    "approximate_draw": posterior.BoundedRatio(width=0.7, total_variation=1e-12),
    "grid_categorical": posterior.GridCategorical(grid=[[0.4, 0.6], [0.7, 0.3]]).mechanism(draws=2),
    "grid_model": posterior.GridModel(
        log_likelihood=lambda record, at: -abs(record["x"] - at["centre"]),
        clip=(-0.7, 0),
        grid={"centre": [0, 1]},
        features={"x": (0, 1)},
    ).mechanism(),
    "dirichlet": posterior.Dirichlet(prior=[40, 50, 60]).mechanism(),
    "beta": posterior.Dirichlet(prior=[40, 50], min_rows=99).mechanism(neighbors=REPLACE),
    "categorical": posterior.Categorical(categories=3, floor=0.1, tempering=0.2).mechanism(draws=4),
    "gaussian_mean": posterior.GaussianMean(clip=(0, 1), sigma=1, prior_scale=0.1).mechanism(),
    "linear_regression": posterior.LinearRegression(
        clip=(-1, 1), sigma=2, prior_scale=0.2, feature_norm=1, total_rows=1000
    ).mechanism(),
    "logistic_regression": posterior.Logistic(
        prior_scale=0.2, features={"age": (0, 100)}, total_variation=1e-15
    ).mechanism(),
    "chained_regression": posterior.Huber(clip=(0, 1), mu=0.3).mechanism(draws=2),
    "multinomial_regression": posterior.Multinomial(
        categories=3, features={"age": (0, 100)}, prior_scale=0.2
    ).mechanism(),
    "multivariate_mean": posterior.MultivariateMean(
        columns={"a": (0, 1), "b": (0, 9)}, sigma=2, prior_scale=0.1
    ).mechanism(),
    "as_replace": lb.compose(lb.Gaussian(sigma=9), lb.Laplace(scale=9)).as_replace(),
}
