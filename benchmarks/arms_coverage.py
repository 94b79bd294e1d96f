"""Coverage of 95% intervals for a treatment of three levels, and for panels with repeated rows of each person.

The truth is the effect in the design's target, averaged over all draws. Treatment is confounded, effects vary with
the covariates, and the outcome isn't linear in them. With three levels, the third contrast involves no reference
and is read from `cov_params()`.
"""

import argparse
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special, stats
from tqdm import trange

import causalmatch as cm
from benchmarks.coverage import UncheckedDesign

ESTIMATORS = {
    "ridge": cm.BiasCorrected(outcome_model="ridge"),
    "default": "bias_corrected",
    "difference": "difference",
}
LEVELS = np.array(["placebo", "low", "high"])


@dataclass(frozen=True)
class Case:
    """A design, and its data. `moves` is the share of the covariates' variance that lies within people."""

    options: dict = field(default_factory=dict)
    n_levels: int = 3
    visits: int = 1
    moves: float = 0.1
    by_person: bool = False
    n_clusters: int = 0
    binary: bool = False


ATT, NEAREST, IPW = (
    {"estimand": "att", "treated": "high"},
    {"representation": "mahalanobis"},
    {"method": "ipw"},
)
PANEL, GREEDY = {"unit": "person"}, {"estimand": "att", "replace": False, "representation": "mahalanobis"}
CASES = {
    "3 levels, balanced": Case(),
    "3 levels, balanced, ATT": Case(ATT),
    "3 levels, nearest": Case(NEAREST),
    "3 levels, nearest, caliper": Case(NEAREST | {"caliper": {"a": 0.1}, "exact": "site"}),
    "3 levels, greedy, ATT": Case(GREEDY | ATT | {"caliper": {"a": 0.3}}),
    "3 levels, entropy": Case({"method": "entropy"}),
    "3 levels, entropy, ATT, survey": Case(ATT | {"method": "entropy", "sample_weight": "survey"}),
    "3 levels, IPW": Case(IPW),
    "3 levels, IPW, ATT, exact": Case(IPW | ATT | {"exact": "site"}),
    "3 levels, overlap weights": Case(IPW | {"estimand": "ato"}),
    "3 levels, IPW, 0/1 outcome": Case(IPW, binary=True),
    "3 levels, entropy, 40 clusters": Case({"method": "entropy"}, n_clusters=40),
    "3 levels, balanced, panel": Case(PANEL, visits=4),
    "panel, balanced": Case(PANEL, 2, visits=5),
    "panel, balanced, fixed covariates": Case(PANEL | {"estimand": "att"}, 2, visits=5, moves=0),
    "panel, balanced, treated by person": Case(PANEL, 2, visits=5, by_person=True),
    "panel, nearest": Case(PANEL | NEAREST, 2, visits=5),
    "panel, greedy": Case(PANEL | GREEDY, 2, visits=2),
    "panel, optimal": Case(PANEL | GREEDY | {"method": "optimal"}, 2, visits=2),
    "panel, entropy, treated by person": Case(PANEL | {"method": "entropy"}, 2, visits=5, by_person=True),
    "panel, IPW, 0/1 outcome": Case(PANEL | IPW, 2, visits=5, binary=True),
    "panel, without unit=, treated by person": Case({}, 2, visits=5, by_person=True),
}


def simulate(
    case: Case, rng: np.random.Generator, n: int = 750
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """One study, with each row's expected outcome under every level, and its chance of each."""
    person = np.arange(n) if case.visits == 1 else rng.integers(n // case.visits, size=n)
    a, b, c = np.sqrt(1 - case.moves) * rng.normal(size=(3, n))[:, person]
    site, cluster = rng.integers(4, size=n)[person], rng.integers(case.n_clusters or 1, size=n)[person]
    odds = np.column_stack([0 * a, 0.5 * a - 0.3 * b, 0.4 * b - 0.3 * a + 0.2 * c - 0.4])[:, : case.n_levels]
    drift = np.sqrt(case.moves) * rng.normal(size=(3, n))
    if not case.by_person:
        odds[:, 1] += 0.5 * drift[0] - 0.3 * drift[1]
    chances = special.softmax(odds - (case.n_levels == 2) * np.arange(case.n_levels), axis=1)
    luck = rng.random(n)[person if case.by_person else np.arange(n)]
    arm = np.sum(luck[:, None] > chances.cumsum(axis=1), axis=1)
    a, b, c = a + drift[0], b + drift[1], c + drift[2]

    effects = np.column_stack([0 * a, 1 + 0.5 * a, 2 - 0.7 * b])[:, : case.n_levels]
    means = (a - 0.5 * b + 0.3 * c**2)[:, None] + effects
    # A person, or a cluster, has a level of their own, and a response of their own to each treatment.
    shared = rng.normal(size=(n, 1 + case.n_levels))[cluster if case.n_clusters else person]
    noise = (0.7 * shared[:, 0] + 0.4 * shared[np.arange(n), 1 + arm] + 0.6 * rng.normal(size=n)) / np.sqrt(
        1.01
    )
    y = means[np.arange(n), arm] + noise
    if case.binary:
        means, y = special.ndtr(0.5 * means - 1), 1.0 * (0.5 * (y - noise) - 1 + noise > 0)
    treatment = LEVELS[arm] if case.n_levels == 3 else arm
    columns = {
        "a": a,
        "b": b,
        "c": c,
        "site": site,
        "cluster": cluster,
        "person": person,
        "t": treatment,
        "y": y,
    }
    return pd.DataFrame(columns | {"survey": np.exp(0.3 * a + 0.3 * rng.normal(size=n))}), means, chances


def one_draw(
    case: Case, rng: np.random.Generator, estimators: list[str]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The true contrasts in the target and, for each estimator, their estimates and the half-widths."""
    data, means, chances = simulate(case, rng)
    options = case.options | ({"reference": "placebo"} if case.n_levels == 3 else {})
    data["t"] = pd.Categorical(data["t"], LEVELS) if case.n_levels == 3 else data["t"]
    design = UncheckedDesign.from_formula("t ~ a + b + c", data, n_jobs=1, **options)
    target = data["survey"] if "sample_weight" in options else np.ones(len(data))
    if design.estimand == "ato":
        target = 1 / np.sum(1 / chances, axis=1)
    elif design.estimand == "att":
        target = target * (data["t"] == options.get("treated", 1))
    if "caliper" in options or "replace" in options:
        target = target * (design.weights > 0)
    truth = np.average(means[:, 1:] - means[:, :1], axis=0, weights=target)
    contrasts, found = np.array([[1, 0], [0, 1], [-1, 1]] if case.n_levels == 3 else [[1]]), []
    for name in estimators:
        groups = {"groups": "cluster"} if case.n_clusters else None
        results = design.estimate(data["y"], estimator=ESTIMATORS[name], cov_kwds=groups)
        errors = np.sqrt(np.diag(contrasts @ results.cov_params().to_numpy() @ contrasts.T))
        freedom = np.where(contrasts != 0, results.df_resid, np.inf).min(axis=1)
        found.append(np.array([contrasts @ results.params, stats.t.isf(0.025, freedom) * errors]))
    return contrasts @ truth, found


def report(label: str, draws: int, seed: int, estimators: list[str]) -> None:
    """Print one row of the table."""
    rng = np.random.default_rng([seed, list(CASES).index(label)])
    truths, found = zip(
        *(one_draw(CASES[label], rng, estimators) for _ in trange(draws, leave=False, disable=None)),
        strict=True,
    )
    cells = []
    for estimates, reaches in np.transpose(found, (1, 2, 0, 3)):
        errors = estimates - np.mean(truths, axis=0)
        cells.append(" / ".join(f"{100 * share:.1f}" for share in np.mean(np.abs(errors) <= reaches, axis=0)))
        cells.append(f"{np.max(np.abs(errors.mean(axis=0)) / errors.std(axis=0)):.2f}")
        cells.append(f"{np.mean(reaches.mean(axis=0) / (1.96 * errors.std(axis=0))):.2f}")
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=["ridge", "difference"])
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.CausalMatchWarning)
    print(
        "| Design |", *(f"{name}: coverage, % | Largest bias, SDs | Width |" for name in arguments.estimators)
    )
    print("|---" * (1 + 3 * len(arguments.estimators)) + "|")
    for label in arguments.cases:
        report(label, arguments.draws, arguments.seed, arguments.estimators)


if __name__ == "__main__":
    main()
