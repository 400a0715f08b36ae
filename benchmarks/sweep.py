"""Count wide answers and time epsilon over random settings from the whole supported range."""

import math
import sys
import time
import warnings

import numpy as np

import leakbound as lb

RANGES = [(1e-6, 1), (0.3, 100), (1, 1e8), (1e-30, 0.1)]


def main(count):
    warnings.simplefilter("ignore", lb.WideBoundsWarning)
    rng = np.random.default_rng(0)
    times, wide = [], 0
    for _ in range(count):
        rate, noise, steps, delta = (math.exp(rng.uniform(*np.log(ends))) for ends in RANGES)
        start = time.perf_counter()
        run = lb.dpsgd(noise_multiplier=noise, sample_rate=rate, steps=round(steps))
        bounds = lb.account(run).epsilon(delta)
        times.append(1e3 * (time.perf_counter() - start))
        if bounds.upper >= 1e-4 and bounds.lower < 0.999 * bounds.upper:
            wide += 1
            print(f"wide: {run} at delta {delta} gives {bounds}")
    median, rare, worst = np.percentile(times, [50, 99, 100])
    print(f"{wide} of {count} wider than 0.1%")
    print(f"median {median:.1f} ms, 99th percentile {rare:.0f} ms, worst {worst:.0f} ms")
    return 1 if wide else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
