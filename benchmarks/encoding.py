"""A design with predictions against the usual dense approach, and the accuracy of each kind of planes.

python -m benchmarks.encoding {speed,accuracy} --data FOLDER [--draws 20] [--cpu-time]
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
from sklearn.metrics import pairwise_distances

import causalmatch as cm
from benchmarks.datasets import Draw, Errors, draws, errors
from benchmarks.measuring import least_seconds
from causalmatch.data.blocks import dense

N_BITS = 10_000


def matched_effects(train: Draw, test: Draw, representation: cm.RHPT) -> tuple[np.ndarray, np.ndarray]:
    """The effects of the training rows, with a standard error, and those predicted for the test rows."""
    design = cm.Design(train.exog, train.treatment, representation=representation, method="nearest")
    results = design.estimate(train.endog, estimator="difference")
    return results.ite, results.predict_effect(test.exog)


def dense_effects(train: Draw, test: Draw, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """The same effects from a float product, unpacked bits and Euclidean distances. It gives no SE."""
    rng = np.random.default_rng(0)
    planes = rng.standard_normal((train.exog.shape[1], N_BITS), dtype)
    shifts = (rng.uniform(-5, 5, N_BITS) * (np.arange(N_BITS) >= N_BITS // 2)).astype(dtype)
    bits, new_bits = (
        (dense(part.exog).astype(dtype) @ planes + shifts > 0).astype(dtype) for part in (train, test)
    )
    treated = train.treatment
    (c_bits, c_outcomes), (t_bits, t_outcomes) = (
        (bits[arm], train.endog[arm]) for arm in (~treated, treated)
    )
    distances = pairwise_distances(t_bits, c_bits)
    ite = np.empty(len(bits))
    ite[treated] = t_outcomes - c_outcomes[distances.argmin(axis=1)]
    ite[~treated] = t_outcomes[distances.argmin(axis=0)] - c_outcomes
    to_treated, to_controls = (pairwise_distances(new_bits, arm).argmin(axis=1) for arm in (t_bits, c_bits))
    return ite, t_outcomes[to_treated] - c_outcomes[to_controls]


def speed(folder: Path, *, cpu_time: bool) -> None:
    """Both sides use every core. With `cpu_time`, set OMP_NUM_THREADS=1, since idle BLAS threads spin."""
    clock = process_time if cpu_time else perf_counter
    print(
        "| Data | Planes | Seconds | Dense, float64 | Ratio | Dense, float32 | Ratio |\n|---|---|---|---|---|---|---|"
    )
    for name in ("hcmnist", "reuters"):
        draw = next(draws(name, folder, 1))
        parts, kinds = (draw.train, draw.test), ("hadamard", "gaussian")
        ours = [partial(matched_effects, *parts, cm.RHPT(n_bits=N_BITS, planes=kind)) for kind in kinds]
        peers = [partial(dense_effects, *parts, dtype) for dtype in (np.float64, np.float32)]
        times = least_seconds(*ours, repeats=4, clock=clock)
        double, single = least_seconds(*peers, repeats=2, clock=clock)
        for kind, seconds in zip(kinds, times, strict=True):
            print(
                f"| {name} | {kind} | {seconds:.3f} | {double:.2f} | {double / seconds:.1f} "
                f"| {single:.2f} | {single / seconds:.1f} |"
            )


def accuracy(folder: Path, count: int) -> None:
    """Mean errors with Gaussian planes, and the paired change with Hadamard ones, with its standard error."""
    print(f"| Data | {' | '.join(Errors._fields)} |\n|---|---|---|---|---|")
    for name in ("ihdp", "acic", "hcmnist", "reuters"):
        scores = np.array(
            [
                [
                    errors(draw, *matched_effects(draw.train, draw.test, cm.RHPT(planes=kind)))
                    for kind in ("gaussian", "hadamard")
                ]
                for draw in draws(name, folder, count)
            ]
        )
        changes = scores[:, 1] - scores[:, 0]
        cells = zip(scores[:, 0].mean(axis=0), changes.T, strict=True)
        texts = (f"{mean:.3f}, {d.mean():+.3f} ± {d.std(ddof=1) / len(d) ** 0.5:.3f}" for mean, d in cells)
        print(f"| {name}, {len(scores)} draws | {' | '.join(texts)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("speed", "accuracy"))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cm.CausalMatchWarning)
    if options.part == "speed":
        speed(options.data, cpu_time=options.cpu_time)
    else:
        accuracy(options.data, options.draws)
