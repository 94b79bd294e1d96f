"""Figures 2 and 3 of the RHPT paper: what longer codes buy, on one draw and over many seeds.

python -m benchmarks.bits --data FOLDER --figure 2 --seeds 3 --output docs/images
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy import stats

import causalmatch as cm
from benchmarks.datasets import DATASETS, Draw
from benchmarks.paper import BITS, paper_rhpt
from causalmatch.reporting.plots import BLUE, GREY, styled_axes

TITLES = {"hcmnist": "HC-MNIST", "reuters": "Reuters", "news": "News"}


def propensity_error(draw: Draw, on: cm.RHPT | None, seed: int) -> float:
    """The paper's ψ: the mean absolute gap between the true propensity and a logit's on the codes."""
    model = cm.Propensity(on=on, link="probability", penalty="ridge")
    model.fit(draw.exog, draw.treatment, rng=np.random.default_rng(seed))
    return float(np.abs(model.transform(draw.exog)[:, 0] - draw.propensity).mean())


def figure_2(folder: Path, n_seeds: int) -> pd.DataFrame:
    """Draw the error of the propensity score against bits, with 95% intervals over seeds."""
    draw = DATASETS["hcmnist"](folder, 0).train
    found = pd.DataFrame(
        {
            bits: [propensity_error(draw, paper_rhpt(bits), seed) for seed in range(n_seeds)]
            for bits in BITS.values()
        }
    )
    table = pd.DataFrame({"psi": found.mean(), "std_err": found.sem()}).rename_axis("n_bits")
    references = {
        "No covariates": np.abs(draw.treatment.mean() - draw.propensity).mean(),
        "The same logit on the pixels": propensity_error(draw, None, 0),
    }
    ax = styled_axes()
    ax.errorbar(
        table.index, table["psi"], stats.t.ppf(0.975, n_seeds - 1) * table["std_err"], fmt="o-", color=BLUE
    )
    for label, error in references.items():
        ax.axhline(error, color=GREY, linestyle="--", linewidth=0.8)
        ax.annotate(
            label, (table.index[-1], error), (0, 3), textcoords="offset points", ha="right", color=GREY
        )
    ax.set(
        xscale="log", xlabel="Bits", ylabel="Mean absolute error of the propensity score", title="HC-MNIST"
    )
    ax.set_xticks(table.index, [f"{bits:,}" for bits in table.index])
    ax.minorticks_off()
    return pd.concat([table, pd.Series(references).to_frame("psi")])


def figure_3(folder: Path, n_seeds: int, names: list[str]) -> pd.DataFrame:
    """Draw the estimates of the ATE against bits, through the diagnostic that users have."""
    _, axes = pyplot.subplots(
        1, len(names), figsize=(5.5 * len(names), 4), layout="constrained", squeeze=False
    )
    tables = {}
    for name, ax in zip(names, axes[0], strict=True):
        draw = DATASETS[name](folder, 0).train
        model = cm.Matching(
            draw.endog, draw.exog, draw.treatment, representation=paper_rhpt(100), method="nearest"
        )
        spread = model.fit(estimator="difference").seed_spread(n_seeds=n_seeds, n_bits=list(BITS.values()))
        spread.plot(ax=ax).axhline(draw.effects.mean(), color="black", linestyle="--", linewidth=0.8)
        ax.set_title(f"{TITLES.get(name, name)} (dashed: the true ATE)", pad=28)
        tables[name] = spread.summary_frame().assign(truth=draw.effects.mean())
    return pd.concat(tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of benchmark data")
    parser.add_argument("--figure", type=int, choices=(2, 3), required=True)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument(
        "--dataset", nargs="+", choices=DATASETS, default=["reuters", "hcmnist"], help="figure 3"
    )
    parser.add_argument("--output", type=Path, default=Path(), help="the folder for the image")
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore", category=cm.CausalMatchWarning):
        if options.figure == 2:
            image, table = "propensity-error.png", figure_2(options.data, options.seeds)
        else:
            image, table = "seed-spread.png", figure_3(options.data, options.seeds, options.dataset)
    print(table.round(4).to_string())
    pyplot.savefig(options.output / image, dpi=110)


if __name__ == "__main__":
    main()
