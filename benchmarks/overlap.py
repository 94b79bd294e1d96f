"""How often the overlap check sounds its alarm, rightly and wrongly, and what it costs.

python -m benchmarks.overlap [--draws 100] [--data FOLDER]
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.datasets import draws
from causalmatch.diagnostics.overlap import assess_overlap

Study = tuple[Any, np.ndarray]

# Rows, columns, and the chance of treatment given standard normal covariates.
SIMULATIONS = {
    "Randomised": (40, 5, lambda x: 0.5),
    "Randomised, 1:10": (200, 5, lambda x: 1 / 11),
    "Randomised, wide": (300, 300, lambda x: 0.5),
    "Logit with SD 1": (600, 10, lambda x: expit(x[:, 0])),
    "Logit with SD 1, 1:10": (1000, 10, lambda x: expit(x[:, 0] - 2.7)),
    "Logit with SD 1.5": (600, 10, lambda x: expit(1.5 * x[:, 0])),
    "Logit with SD 2": (600, 10, lambda x: expit(2 * x[:, 0])),
    "Logit with SD 4": (600, 10, lambda x: expit(4 * x[:, 0])),
    "Both tails (32%) never treated": (600, 10, lambda x: 0.5 * (np.abs(x[:, 0]) < 1)),
    "84% never treated, 1:30": (1000, 10, lambda x: 0.2 * (x[:, 0] > 1)),
    "A quadrant (25%) never treated": (600, 10, lambda x: 0.5 * (x[:, :2].min(axis=1) < 0)),
    "A quadrant (25%) never treated, small": (200, 10, lambda x: 0.5 * (x[:, :2].min(axis=1) < 0)),
}


def simulated(name: str, count: int) -> Iterator[Study]:
    n_rows, n_columns, chance = SIMULATIONS[name]
    for seed in range(count):
        rng = np.random.default_rng([seed, *name.encode()])
        exog = rng.normal(size=(n_rows, n_columns))
        yield exog, rng.random(n_rows) < chance(exog)


def nsw_against(controls: Path) -> Study:
    treated = pd.read_csv(controls.with_name("lalonde_nsw.csv")).query("treat == 1")
    data = pd.concat([treated, pd.read_csv(controls).query("treat == 0")])
    exog = data.drop(columns=["treat", "re78"]).select_dtypes("number")
    return exog.to_numpy(float), data["treat"].to_numpy() == 1


def table_row(name: str, studies: Iterable[Study]) -> str:
    found = []
    for exog, treatment in studies:
        ones, start = np.ones(len(treatment)), process_time()
        overlap = assess_overlap(exog, treatment, ones, n_jobs=1)
        ate, att = overlap.report("ate", ones), overlap.report("att", ones * treatment)
        found.append((ate.fails, att.fails, ate.extrapolated, process_time() - start))
    ate_alarms, att_alarms, shares, seconds = np.array(found).T
    return (
        f"| {name} | {exog.shape[0]:,} × {exog.shape[1]:,} | {len(found)} | {ate_alarms.sum():.0f} | "
        f"{att_alarms.sum():.0f} | {shares.mean():.0%} | {np.median(seconds):.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--data", type=Path, help="the folder of benchmark data")
    options = parser.parse_args()
    print("| Design | Size | Draws | ATE alarms | ATT alarms | Extrapolated share of the ATE | CPU seconds |")
    print("|---" * 7 + "|")
    for name in SIMULATIONS:
        print(table_row(name, simulated(name, options.draws)), flush=True)
    if options.data:
        for name in ("acic", "hcmnist", "reuters"):
            print(table_row(name, ((draw.exog, draw.treatment) for draw in draws(name, options.data, 5))))
        for name in ("nsw", "cps1", "psid1"):
            print(table_row(f"NSW, {name} controls", [nsw_against(options.data / f"lalonde_{name}.csv")]))


if __name__ == "__main__":
    main()
