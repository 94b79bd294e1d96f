"""The default ATT on the data sets of the 2016 ACIC competition, beside its entries on the same data.

python -m benchmarks.acic --data FOLDER --replications 1 2 --processes 2

Errors and lengths are in SDs of the outcome. The truth is the mean expected effect on the treated, so intervals are
for the sample effect. PEHE is that of `predict_effect` on the treated, as in the competition, and on all rows.
"""

import argparse
import warnings
from functools import cache
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

import causalmatch as cm

N_SETTINGS = 77
SHOWN_ENTRIES = 5


@cache
def competition(folder: Path) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """The covariates, and `z`, `y`, `mu0` and `mu1` by replication and setting."""
    with np.load(folder / "acic2016" / "settings.npz") as archive:
        return pd.read_csv(folder / "acic2016" / "x.csv"), dict(archive)


def score(folder: Path, replication: int, setting: int) -> dict[str, float]:
    """Our answer on one data set, with the truth. Both numbers count from 1."""
    exog, arrays = competition(folder)
    z, y, mu0, mu1 = (
        arrays[name][replication - 1, setting - 1].astype(float) for name in ("z", "y", "mu0", "mu1")
    )
    start = process_time()
    with warnings.catch_warnings(action="ignore", category=cm.CausalMatchWarning), threadpool_limits(1):
        results = cm.Matching(y, exog, z, estimand="att", n_jobs=1).fit(target="sample")
        results.summary()
        seconds, errors = process_time() - start, results.predict_effect(exog) - (mu1 - mu0)
    (lower, upper), balance = results.conf_int().iloc[0], results.balance()
    return {
        "replication": replication,
        "setting": setting,
        "truth": np.mean((mu1 - mu0)[z == 1]),
        "sd": y.std(ddof=1),
        "estimate": results.params.iloc[0],
        "lower": lower,
        "upper": upper,
        "pehe": np.sqrt(np.mean(errors[z == 1] ** 2)) / y.std(ddof=1),
        "pehe_all": np.sqrt(np.mean(errors**2)) / y.std(ddof=1),
        "smd": balance["smd_after"].abs().max(),
        "ecdf": balance["ecdf_max_after"].max(),
        "seconds": seconds,
    }


def standings(answers: pd.DataFrame) -> pd.DataFrame:
    """Each method's RMSE, bias, coverage and mean length, best first."""
    errors = (answers["estimate"] - answers["truth"]) / answers["sd"]
    columns = {
        "rmse": errors**2,
        "bias": errors,
        "coverage": 100 * answers["truth"].between(answers["lower"], answers["upper"]),
        "length": (answers["upper"] - answers["lower"]) / answers["sd"],
    }
    table = pd.DataFrame(columns).groupby(answers["method"]).mean()
    return table.assign(rmse=np.sqrt(table["rmse"])).sort_values("rmse")


def report(title: str, ours: pd.DataFrame, entries: pd.DataFrame) -> None:
    """Print the best entries and ours, on the data sets that we answered."""
    theirs = entries.merge(ours[["replication", "setting", "truth", "sd"]])
    table = standings(pd.concat([ours.assign(method="causalmatch"), theirs], ignore_index=True))
    print(f"\n{title}: {len(ours)} data sets, {len(table) - 1} entries\n")
    print(table[(np.arange(len(table)) <= SHOWN_ENTRIES) | (table.index == "causalmatch")].round(4))
    print(
        f"PEHE {ours['pehe'].mean():.3f} on the treated and {ours['pehe_all'].mean():.3f} on all rows; "
        f"largest SMD {ours['smd'].max():.3f}, and above 0.05 in {np.sum(ours['smd'] > 0.05)} data sets; "
        f"largest eCDF gap {ours['ecdf'].max():.3f}; median CPU seconds {ours['seconds'].median():.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of benchmark data")
    parser.add_argument("--replications", type=int, nargs="+", choices=(1, 2), default=[1])
    parser.add_argument("--settings", type=int, nargs="+", default=range(1, N_SETTINGS + 1))
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    tasks = (
        delayed(score)(options.data, each, setting)
        for each in options.replications
        for setting in options.settings
    )
    ours = pd.DataFrame(Parallel(options.processes)(tasks))
    entries = pd.read_csv(options.data / "acic2016" / "entries.csv")
    for replication, rows in ours.groupby("replication"):
        report(f"Replication {replication}", rows, entries)
    if len(options.replications) > 1:
        report("Both", ours, entries)


if __name__ == "__main__":
    main()
