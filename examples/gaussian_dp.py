"""Redraw the comparisons of Dong, Roth and Su (2022), "Gaussian Differential Privacy".

A higher curve is more private. The picture is saved as gaussian_dp.png.
"""

import math

from matplotlib.figure import Figure

import leakbound as lb
from leakbound import approx, tradeoff

figure = Figure(figsize=(9.5, 9.5), layout="constrained")
(composition, band), (subsampling, training) = figure.subplots(2, 2)

# Ten releases are already close to their Gaussian limit, and far from their best single level.
ten = tradeoff.approx_dp(epsilon=1 / math.sqrt(10)).power(10)
epsilon = ten.epsilon(delta=1e-3)
composition.set_title("Composition of 10 pure releases")
ten.plot(composition, label="Exact")
tradeoff.gaussian(mu=1).plot(composition, label="Gaussian limit: no guarantee", linestyle="--")
tradeoff.approx_dp(epsilon.upper, 1e-3).plot(composition, label="Best epsilon at delta 0.001")
print(f"Ten releases: epsilon {epsilon:.2f} at delta 0.001")

# The Berry-Esseen theorem says how far from the limit a composition can be.
step = tradeoff.approx_dp(epsilon=0.1)
band.set_title("Composition of 100 pure releases")
tradeoff.berry_esseen((step, 100)).plot(band, label="Berry-Esseen band")
step.power(100).plot(band, label="Exact", color="black")

# Sampling the curve keeps a middle line, which sampling its two numbers loses.
whole, rate = tradeoff.approx_dp(epsilon=3, delta=0.1), 0.2
classical = tradeoff.approx_dp(math.log1p(rate * math.expm1(3)), rate * 0.1)
subsampling.set_title("A fifth of the rows, at epsilon 3 and delta 0.1")
whole.subsampled(rate).plot(subsampling, label="Sampled curve")
classical.plot(subsampling, label="Sampled epsilon and delta", linestyle="--")
whole.plot(subsampling, label="No sampling")

# The moments accountant of Abadi et al. (2016) is a Chernoff bound on the Renyi divergences.
run = lb.dpsgd(noise_multiplier=1.1, dataset_size=60_000, batch_size=256, epochs=60)
guarantee, delta = lb.account(run), 1e-5
moments = min(
    guarantee.renyi(order).upper - math.log(delta) / (order - 1) for order in range(2, 33)
)
limit = approx.clt(run)
training.set_title("DP-SGD for 60 epochs")
guarantee.curve.plot(training, label="Certified curve")
tradeoff.gaussian(limit.mu.value).plot(
    training, label="Gaussian limit: no guarantee", linestyle="--"
)
tradeoff.approx_dp(moments, delta).plot(training, label="Moments accountant, at delta 1e-5")
print(
    f"DP-SGD at delta {delta:g}: epsilon {guarantee.epsilon(delta):.2f}. The moments accountant "
    f"gives {moments:.2f}, and the limit {limit.epsilon(delta)}"
)

figure.savefig("gaussian_dp.png", dpi=100)
