"""Time whole designs against R's MatchIt, Matching and optmatch, on the same data in the same run.

Each side starts from a data frame in memory and ends with the matches and their weights. Loading the
packages, and compiling causalmatch's kernels, are left out.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit

import causalmatch as cm

# The peer in matchit.R, then rows, columns and the same design here.
CASES = {
    "matchit_mahalanobis": (20_000, 50, {"representation": "mahalanobis", "replace": False}),
    "matching_mahalanobis": (20_000, 50, {"representation": cm.Mahalanobis(covariance="total")}),
    "matchit_propensity": (1_000_000, 10, {"representation": "propensity", "replace": False}),
    "matchit_caliper": (
        1_000_000,
        10,
        {"representation": "propensity", "replace": False, "caliper": {"propensity": 0.2}},
    ),
    "matchit_replace": (1_000_000, 10, {"representation": "propensity"}),
    "optmatch_full": (10_000, 10, {"method": "full"}),
    "optmatch_full_mahalanobis": (10_000, 10, {"method": "full", "representation": "mahalanobis"}),
    "optmatch_full_limits": (10_000, 10, {"method": cm.Full(min_controls=1 / 2, max_controls=10)}),
    "matchit_subclass": (100_000, 10, {"method": "subclass"}),
    "matchit_cem": (100_000, 5, {"method": "cem"}),
}


def simulate(n_rows: int, n_columns: int, n_treated: int | None = None) -> pd.DataFrame:
    """Normal covariates, of which five confound a treatment that `n_treated` rows get, or else about a third."""
    rng = np.random.default_rng(0)
    exog = rng.normal(size=(n_rows, n_columns))
    leaning = 0.3 * exog[:, :5].sum(axis=1) - 0.8 - logit(rng.random(n_rows))
    treatment = leaning > (0 if n_treated is None else np.sort(leaning)[-n_treated - 1])
    return pd.DataFrame(exog).add_prefix("x").assign(treat=treatment.astype(float))


def time_here(data: pd.DataFrame, options: dict, repeats: int) -> np.ndarray:
    """Median wall and CPU seconds, after a first run that warms the kernels."""
    formula, seconds = "treat ~ " + " + ".join(data.columns[:-1]), []
    for rows in [data[:20_000]] + [data] * repeats:
        wall, cpu = time.perf_counter(), time.process_time()
        np.asarray(
            cm.Design.from_formula(formula, rows, estimand="att", **{"method": "nearest"} | options).weights
        )
        seconds.append((time.perf_counter() - wall, time.process_time() - cpu))
    return np.median(seconds[1:], axis=0)


def time_in_r(data: pd.DataFrame, peer: str, rscript: str) -> np.ndarray:
    """Wall and CPU seconds of one run."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.bin"
        data.to_numpy().T.tofile(path)
        command = [rscript, Path(__file__).with_suffix(".R"), peer, path, len(data), data.shape[1] - 1]
        printed = subprocess.run(
            list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
        ).stdout
    return np.array(printed.split(), dtype=float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has the three packages")
    parser.add_argument("--repeats", type=int, default=3, help="runs of causalmatch for each case")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.CausalMatchWarning)
    print("| Case | Size | R wall (CPU), s | causalmatch wall (CPU), s | Ratio wall (CPU) |")
    print("|---|---|---|---|---|")
    for peer in arguments.cases:
        n_rows, n_columns, options = CASES[peer]
        data = simulate(n_rows, n_columns, n_rows // 5 if peer.startswith("optmatch") else None)
        ours, theirs = time_here(data, options, arguments.repeats), time_in_r(data, peer, arguments.rscript)
        cells = ["{:.3g} ({:.3g})".format(*pair) for pair in (theirs, ours, theirs / ours)]
        print(f"| {peer} | {n_rows:,} × {n_columns} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
