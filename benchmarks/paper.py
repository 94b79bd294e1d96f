"""The tables of the RHPT paper: four errors and the time of each method.

python -m benchmarks.paper --data FOLDER --dataset hcmnist --draws 30
python -m benchmarks.paper --data FOLDER --dataset reuters --methods rhpt pca --estimator bias_corrected
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path
from time import process_time
from typing import Any, Self

import numpy as np
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

import causalmatch as cm
from benchmarks.datasets import DATASETS, Draw, Errors, draws, errors
from causalmatch.search import hamming_nearest

BITS = {"100": 100, "500": 500, "1k": 1000, "2.5k": 2500, "5k": 5000, "10k": 10_000}


def paper_rhpt(n_bits: int) -> cm.RHPT:
    """RHPT as the paper ran it: Gaussian planes on raw covariates."""
    return cm.RHPT(n_bits=n_bits, scale=None, shift=5, planes="gaussian")


class InSampleScore:
    """The authors' ê(X): a barely penalised logit, scored on the rows that it was fitted on."""

    metric = "euclidean"
    accepts_sparse = True

    def fit(self, exog: Any, treatment: np.ndarray, *, rng: np.random.Generator) -> Self:
        self.model = LogisticRegression(solver="newton-cg", class_weight="balanced").fit(exog, treatment)
        return self

    def transform(self, exog: Any) -> np.ndarray:
        return self.model.predict_proba(exog)[:, 1:]


# Hamming distances often tie. The paper then takes the first match, where `cm.Matching` averages them all.
ONE_MATCH = {f"RHPT-{label}": paper_rhpt(n_bits) for label, n_bits in BITS.items()}
ROWS: dict[str, Any] = {
    "Random": cm.RandomMatch(),
    "X": cm.Euclidean(scale=None),
    "Z": cm.PCA(scale=None),
    "e(X)": cm.Propensity(link="probability"),
    "e(X)-in-sample": InSampleScore(),
    "e(Z)": cm.Propensity(on=cm.PCA(scale=None), link="probability"),
    "LPP": cm.LPP(scale=None),
    "JL": cm.JL(scale=None),
    "JL-10": cm.JL(n_components=10, scale=None),
    **ONE_MATCH,
    "RHPT-100-ties": paper_rhpt(100),
    "RHPT-10k-ties": paper_rhpt(10_000),
}

# The paper's Tables 1, 2 and 4, in the order of `datasets.Errors`.
PUBLISHED = {
    "news": {
        "Random": (0.87, 4.08, 0.84, 5.72),
        "X": (0.42, 3.04, 0.75, 4.22),
        "Z": (0.34, 2.77, 0.36, 3.86),
        "e(X)": (0.48, 2.88, 0.66, 5.00),
        "e(Z)": (0.44, 3.19, 0.47, 4.49),
        "LPP": (0.49, 3.17, 0.55, 4.73),
        "JL": (0.49, 3.30, 0.54, 4.63),
        "RHPT-100": (0.45, 3.11, 0.50, 4.23),
        "RHPT-500": (0.22, 2.51, 0.27, 3.37),
        "RHPT-1k": (0.19, 2.39, 0.25, 3.18),
        "RHPT-2.5k": (0.18, 2.36, 0.25, 3.18),
        "RHPT-5k": (0.17, 2.35, 0.25, 3.15),
        "RHPT-10k": (0.16, 2.34, 0.25, 3.14),
    },
    "hcmnist": {
        "Random": (0.26, 4.04, 0.32, 4.94),
        "X": (0.26, 3.59, 0.32, 3.71),
        "Z": (0.24, 3.70, 0.30, 4.06),
        "e(X)": (0.25, 4.03, 0.39, 4.97),
        "e(Z)": (0.23, 3.98, 0.31, 4.64),
        "LPP": (0.27, 3.91, 0.34, 4.85),
        "JL": (0.26, 3.81, 0.36, 4.29),
        "RHPT-100": (0.23, 3.68, 0.29, 3.95),
        "RHPT-500": (0.21, 3.63, 0.24, 3.80),
        "RHPT-1k": (0.20, 3.61, 0.24, 3.77),
        "RHPT-2.5k": (0.20, 3.61, 0.23, 3.75),
        "RHPT-5k": (0.20, 3.60, 0.23, 3.75),
        "RHPT-10k": (0.19, 3.58, 0.23, 3.73),
    },
    "ihdp": {
        "Random": (0.30, 4.23, 0.94, 8.47),
        "X": (0.14, 2.64, 0.67, 4.85),
        "Z": (0.17, 3.00, 0.70, 5.63),
        "e(X)": (0.22, 4.16, 0.79, 8.23),
        "e(Z)": (0.20, 4.02, 0.80, 7.93),
        "RHPT-100": (0.14, 2.98, 0.57, 5.75),
        "RHPT-500": (0.14, 2.84, 0.55, 5.20),
        "RHPT-1k": (0.15, 2.79, 0.53, 5.11),
        "RHPT-2.5k": (0.14, 2.76, 0.53, 4.98),
        "RHPT-5k": (0.14, 2.76, 0.49, 4.91),
        "RHPT-10k": (0.14, 2.75, 0.48, 4.92),
    },
}
VARIANT_OF = {
    "e(X)-in-sample": "e(X)",
    "JL-10": "JL",
    "RHPT-100-ties": "RHPT-100",
    "RHPT-10k-ties": "RHPT-10k",
}


def one_match_errors(representation: cm.RHPT, draw: Draw, seed: int) -> Errors:
    """The errors of the paper's estimator under its own rule for ties."""
    train, rng = draw.train, np.random.default_rng(seed)
    fitted = replace(representation).fit(train.exog, train.treatment, rng=rng)
    known, new = fitted.transform_packed(train.exog), fitted.transform_packed(draw.test.exog)
    ite, predicted = np.empty(len(known)), np.zeros(len(new))
    for sign, arm in (1, train.treatment), (-1, ~train.treatment):
        found = hamming_nearest(np.vstack([known[~arm], new]), known[arm])
        within, outside = np.split(train.endog[arm][found.indices[found.indptr[:-1]]], [np.sum(~arm)])
        ite[~arm] = sign * (within - train.endog[~arm])
        predicted += sign * outside
    return errors(draw, ite, predicted)


def score(method: str, draw: Draw, estimator: str, seed: int) -> tuple[float, ...]:
    """The four errors of a row of the paper, or of a registered representation, and its CPU seconds."""
    train, test, start = draw.train, draw.test, process_time()
    representation = ROWS.get(method, method)
    if method in ONE_MATCH and estimator == "difference":
        return (*one_match_errors(representation, draw, seed), process_time() - start)
    model = cm.Matching(
        train.endog, train.exog, train.treatment, representation=representation, method="nearest", rng=seed
    )
    results = model.fit(estimator=estimator)
    # An estimator without unit effects has no ITE error, and keeps the other three.
    ite = getattr(results, "ite", np.nan)
    found = errors(draw, ite, results.predict_effect(test.exog), ate=results.params["ATE"])
    return (*found, process_time() - start)


def table_row(method: str, scores: np.ndarray, published: tuple[float, ...] | None) -> str:
    """Means over draws with their standard errors, then the paper's figures and the median time."""
    means, std_errs = scores.mean(axis=0), scores.std(axis=0, ddof=1) / np.sqrt(len(scores))
    cells = [f"{mean:.2f} ± {std_err:.2f}" for mean, std_err in zip(means[:4], std_errs, strict=False)]
    for column, figure in enumerate(published or ()):
        gap = f", {means[column] / figure - 1:+z.1%}" if column % 2 else ""
        cells[column] += f" ({figure:.2f}{gap})"
    return f"| {method} | {' | '.join(cells)} | {np.median(scores[:, 4]):.2f} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of benchmark data")
    parser.add_argument("--dataset", nargs="+", choices=DATASETS, default=["ihdp", "hcmnist", "reuters"])
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument(
        "--methods", nargs="+", default=list(ROWS), help="rows of the paper, or registered names"
    )
    parser.add_argument("--estimator", default="difference", help="any registered name")
    options = parser.parse_args(arguments)
    if options.draws < 2:
        parser.error(f"--draws must be at least 2, for a standard error; got {options.draws}")
    for name in options.dataset:
        studies = tqdm(draws(name, options.data, options.draws), name, leave=False, disable=None)
        with warnings.catch_warnings(action="ignore", category=cm.CausalMatchWarning):
            scores = np.array(
                [
                    [score(method, draw, options.estimator, seed) for method in options.methods]
                    for seed, draw in enumerate(studies)
                ]
            )
        print(f"\n{name}: {len(scores)} draws, estimator {options.estimator!r}. In brackets: the paper.\n")
        print("| Method | ATE error | ITE error | ATE error, held out | PEHE | CPU seconds a draw |")
        print("|---" * 6 + "|")
        for column, method in enumerate(options.methods):
            published = PUBLISHED.get(name, {}).get(VARIANT_OF.get(method, method))
            print(table_row(method, scores[:, column], published), flush=True)


if __name__ == "__main__":
    main()
