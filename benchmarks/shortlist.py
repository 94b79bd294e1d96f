"""What a shortlist costs in balance and accuracy, beside an exact search of the same rows.

python -m benchmarks.shortlist [--rows 100000] [--data clustered unclustered sparse] [--outcomes 200] [--draws 12]

Treatment follows a line and a product of two hidden traits. No balanced feature holds that product, so only near
candidates remove it. The outcomes have no noise and no effect, so the plain weighted difference is pure error.
Each draw has traits, treatments, outcomes and planes of its own, on the same covariates.
"""

import argparse
import warnings
from time import process_time
from typing import Any

import numpy as np
from scipy.special import expit

import causalmatch as cm
from benchmarks.scale import covariates


def study(n_rows: int, kind: str, n_outcomes: int, draw: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """Covariates, a treatment of about a tenth, and random curved outcomes of three traits, each with SD 1."""
    exog, rng = covariates(n_rows, kind), np.random.default_rng([4, draw])
    traits = exog @ rng.standard_normal((exog.shape[1], 3), np.float32)
    traits = (traits - traits.mean(axis=0)) / traits.std(axis=0)
    treatment = rng.random(n_rows) < expit(traits[:, 0] / 2 + np.tanh(traits[:, 1] * traits[:, 2]) / 2 - 2.35)
    waves = traits @ rng.normal(scale=0.7, size=(3, n_outcomes)) + rng.uniform(0, 2 * np.pi, n_outcomes)
    outcomes = np.cos(waves, out=waves)
    return exog, treatment, outcomes / outcomes.std(axis=0)


def measure(n_rows: int, kind: str, n_outcomes: int, draw: int) -> list[list[float]]:
    """The columns of the table, for an exact search and for a shortlist. The errors are mean squares."""
    exog, treatment, outcomes = study(n_rows, kind, n_outcomes, draw)

    def error(weights: np.ndarray) -> float:
        signed = np.where(treatment, weights / weights[treatment].sum(), -weights / weights[~treatment].sum())
        return float(np.mean(np.square(signed @ outcomes)))

    rows = []
    for shortlist in False, True:
        start, method = process_time(), cm.Balanced(shortlist=shortlist)
        design = cm.Design(exog, treatment, estimand="att", method=method, rng=draw, n_jobs=1)
        seconds, table, weights = process_time() - start, design.balance(), design.weights.to_numpy()
        if design.method.shortlisted_ != shortlist:
            raise SystemExit(f"{n_rows:,} rows are too few for a shortlist.")
        controls = weights[~treatment]
        gaps = table["smd_after"].abs().max(), table["ecdf_max_after"].max()
        size = controls.sum() ** 2 / (controls @ controls)
        rows.append([*gaps, size, seconds, error(np.ones(n_rows)), error(weights)])
    return rows


def compare(n_rows: int, kind: str, n_outcomes: int, n_draws: int) -> None:
    """Print a row for each search, with the change in the RMSE and its standard error over the draws."""
    draws = np.array([measure(n_rows, kind, n_outcomes, draw) for draw in range(n_draws)])
    exact, listed = draws[:, :, -1].T
    ratio = np.sqrt(listed.mean() / exact.mean())
    error = ratio / 2 * np.std(listed / listed.mean() - exact / exact.mean(), ddof=1) / np.sqrt(n_draws)
    changes = {"Exact": "", "Shortlist": f"{ratio - 1:+.1%} ({error:.1%})"}
    for (name, change), (smd, gap, size, seconds, *squares) in zip(
        changes.items(), draws.mean(axis=0), strict=True
    ):
        before, after = np.sqrt(squares)
        figures = f"{smd:.4f} | {gap:.4f} | {size:,.0f} | {seconds:.0f} | {before:.4f} | {after:.4f}"
        print(f"| {kind} | {name} | {figures} | {change} |", flush=True)


if __name__ == "__main__":
    kinds = ["clustered", "unclustered", "sparse"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--data", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--outcomes", type=int, default=200)
    parser.add_argument("--draws", type=int, default=12, help="at least 2")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cm.CausalMatchWarning)
    print(
        "| Data | Search | Largest SMD | Largest eCDF gap | Effective controls | Design, s | RMSE, unmatched "
        f"| RMSE, matched | Change (SE) |\n{'|---' * 9}|"
    )
    for each in options.data:
        compare(options.rows, each, options.outcomes, options.draws)
