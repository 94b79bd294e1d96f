"""The balance of the default design on real studies, and how steady its estimate is.

python -m benchmarks.balance --data FOLDER [--repeats 8]

Each repeat takes another seed, shuffles the columns, and respells the levels of factors so that they sort otherwise.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import causalmatch as cm
from benchmarks import datasets

NHEFS = "sex race age education smokeintensity smokeyrs exercise active wt71"
RHC_NOT_COVARIATES = "X ptid sadmdte dschdte dthdte lstctdte death t3d30 dth30 swang1"


def studies(folder: Path) -> Iterator[tuple[str, str, Any, Any, Any]]:
    """A name, an estimand, the outcome, the covariates and the treatment."""
    rhc = pd.read_csv(folder / "rhc.csv")
    exog = rhc.drop(columns=RHC_NOT_COVARIATES.split()).dropna(axis=1)
    nhefs = pd.read_csv(folder / "nhefs.csv").dropna(subset="wt82_71")
    factors = dict.fromkeys(["education", "exercise", "active"], "category")
    for estimand in ("att", "ate"):
        yield "RHC", estimand, rhc["dth30"] == "Yes", exog, rhc["swang1"] == "RHC"
        yield "NHEFS", estimand, nhefs["wt82_71"], nhefs[NHEFS.split()].astype(factors), nhefs["qsmk"]
    trainees = pd.read_csv(folder / "lalonde_nsw.csv").query("treat == 1")
    for name, file in (("NSW and CPS", "lalonde_cps1.csv"), ("NSW and PSID", "lalonde_psid1.csv")):
        data = pd.concat([trainees, pd.read_csv(folder / file).query("treat == 0")], ignore_index=True)
        yield (
            name,
            "att",
            data["re78"],
            data.drop(columns=["treat", "re78"]).select_dtypes("number"),
            data["treat"],
        )
    for name, draw in (("HC-MNIST", datasets.hcmnist(folder, 0)), ("Reuters", datasets.reuters(folder, 0))):
        yield name, "att", draw.endog, draw.exog, draw.treatment


def rearranged(exog: Any, rng: np.random.Generator) -> Any:
    """The same covariates in another order, with other names for their levels."""
    order = rng.permutation(exog.shape[1])
    if not isinstance(exog, pd.DataFrame):
        return exog[:, order]
    exog = exog.iloc[:, order].copy()
    for name in exog.select_dtypes(exclude="number"):
        codes, levels = exog[name].factorize()
        exog[name] = pd.Categorical([f"level {number}" for number in rng.permutation(len(levels))[codes]])
    return exog


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of benchmark data")
    parser.add_argument("--repeats", type=int, default=8)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cm.CausalMatchWarning)
    print(
        "| Study | Estimand | Largest SMD, before | After | SMDs above 0.1 (by chance) | Largest eCDF gap "
        "| Effective controls | Estimate (SE) | Plain difference | SD over repeats / SE |\n"
        + "|---" * 10
        + "|"
    )
    for name, estimand, endog, exog, treatment in studies(options.data):
        results = cm.Matching(endog, exog, treatment, estimand=estimand).fit()
        balance, plain = results.balance(), results.design.estimate(endog, estimator="difference")
        repeats = [
            cm.Matching(
                endog, rearranged(exog, np.random.default_rng(seed)), treatment, estimand=estimand, rng=seed
            ).fit()
            for seed in range(1, options.repeats)
        ]
        spread = np.std([each.params.iloc[0] for each in (results, *repeats)], ddof=1) / results.bse.iloc[0]
        smd, chance = balance["smd_after"].abs(), balance["smd_chance"]
        print(
            f"| {name} | {estimand.upper()} | {balance['smd_before'].abs().max():.2f} | {smd.max():.3f} "
            f"| {np.sum(smd > 0.1)} ({2 * stats.norm.sf(0.1 / chance[chance > 0]).sum():.0f}) "
            f"| {balance['ecdf_max_after'].max():.3f} "
            f"| {results.design.sample_sizes().loc['Matched (effective)', 'Control']:,.0f} "
            f"| {results.params.iloc[0]:.4g} ({results.bse.iloc[0]:.3g}) | {plain.params.iloc[0]:.4g} | {spread:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
