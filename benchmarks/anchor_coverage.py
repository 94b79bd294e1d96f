"""Coverage of anchor regression's 95% intervals, and of the anchor estimator's, in simulations."""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

import causalmatch as cm
from causalmatch.exceptions import CausalMatchWarning

EFFECTS = np.array([1.0, -0.5])


@dataclass(frozen=True)
class Sites:
    """Two covariates and an outcome with a hidden confounder, at `levels` sites of `rows` rows.

    Sites move the covariates by `shift` standard deviations and the outcome by `direct`. They are the same
    in every draw, or `redrawn` from a population, and then the target is that of groups of this size.
    """

    levels: int
    rows: int
    shift: float = 1.0
    direct: float = 1.0
    redrawn: bool = False

    @property
    def loadings(self) -> tuple[np.ndarray, np.ndarray]:
        """Of (x1, x2, y) on independent site effects, and on independent noise."""
        between = np.diag([self.shift, self.shift, self.direct])
        between[self.levels - 1 :] = 0
        within = np.array([[1, 0.5, 1.5], [0.6, 0, 0], [0, 1, 0], [0, 0, 0.5]])
        for loadings in between, within:
            loadings[:, 2] += loadings[:, :2] @ EFFECTS
        return between, within

    def target(self, gamma: float) -> np.ndarray:
        between, within = (loadings.T @ loadings for loadings in self.loadings)
        absorbed = 1 / self.rows if self.redrawn else 0
        moments = (1 - absorbed) * within + min(gamma, 1e9) * (between + absorbed * within)
        return np.linalg.solve(moments[:2, :2], moments[:2, 2])

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, pd.Categorical]:
        n = self.levels * self.rows
        if self.redrawn:
            site, effects = np.arange(n) % self.levels, rng.normal(size=(self.levels, 3))
        else:
            # Cosines have mean 0 and are orthogonal, so the population's moments are known exactly.
            angles = np.pi * np.outer(np.arange(self.levels) + 0.5, [1, 2, 3]) / self.levels
            site, effects = rng.integers(self.levels, size=n), np.sqrt(2) * np.cos(angles)
        between, within = self.loadings
        values = (effects @ between)[site] + rng.normal(size=(n, 4)) @ within
        return values[:, 2], values[:, :2], pd.Categorical(site)


def coverage(sites: Sites, gamma: float, *, draws: int, cov: str | None = None) -> dict[str, float]:
    """The share of the slopes' confidence sets that hold the target, that are unbounded, and that are withheld."""
    rng, target, rows = np.random.default_rng(0), sites.target(gamma), []
    settings = {"cluster": {"groups": np.arange(sites.levels * sites.rows) // 10}, "bootstrap": {"reps": 100}}
    for _ in range(draws):
        with warnings.catch_warnings(action="ignore", category=CausalMatchWarning):
            model = cm.AnchorRegression(*sites.draw(rng), gamma=gamma, rng=rng)
            _, *sets = model.fit(cov_type=cov, cov_kwds=settings.get(cov)).conf_set().values()
        for value, pieces in zip(target, sets, strict=True):
            covered = any(low <= value <= high for low, high in pieces)
            rows.append((covered, np.isinf(pieces).any(), np.isnan(pieces).any()))
    return pd.DataFrame(rows, columns=["covered", "unbounded", "withheld"]).mean().to_dict()


def model_table(draws: int) -> pd.DataFrame:
    designs = {
        "10 levels of 200": (Sites(10, 200), None),
        "10 levels of 200, clusters of 10": (Sites(10, 200), "cluster"),
        "10 levels of 200, bootstrap": (Sites(10, 200), "bootstrap"),
        "2 levels of 500 (too few for 2SLS)": (Sites(2, 500), None),
        "50 levels of 60, half the shift": (Sites(50, 60, shift=0.5, direct=0), None),
        "10 levels of 10": (Sites(10, 10), None),
        "10 levels of 100, weak": (Sites(10, 100, shift=0.2, direct=0), None),
        "2 levels of 400, weak": (Sites(2, 400, shift=0.1, direct=0), None),
        "4 levels of 200, weak, moving the outcome": (Sites(4, 200, shift=0.15, direct=0.3), None),
        "200 redrawn levels of 24": (Sites(200, 24, redrawn=True), None),
        "200 redrawn levels of 3": (Sites(200, 3, redrawn=True), None),
        "25 redrawn levels of 10": (Sites(25, 10, redrawn=True), None),
    }
    cells = {
        (name, gamma): coverage(sites, gamma, draws=draws // (4 if cov == "bootstrap" else 1), cov=cov)
        for name, (sites, cov) in designs.items()
        for gamma in (0, 5, 100, np.inf)
    }
    return pd.DataFrame(cells).T.unstack(sort=False)


def multisite_study(rng: np.random.Generator, n: int, p: int, *, by_site: bool = False) -> pd.DataFrame:
    """Eight sites shift the covariates and the outcome, and if `by_site` the treatment. The effect is 2."""
    angles = np.pi * np.outer(np.arange(8) + 0.5, np.arange(p + 1) % 3 + 1) / 8
    site, hidden = rng.integers(8, size=n), rng.normal(size=n)
    shifts = np.cos(angles)[site]
    exog = shifts[:, 1:] + hidden[:, None] / 2 + rng.normal(size=(n, p))
    logit = 0.5 * exog[:, 0] - 0.3 * exog[:, 1] + by_site * shifts[:, 1] / 2
    treated = rng.random(n) < 1 / (1 + np.exp(-logit))
    outcome = (
        2 * treated + exog @ (1 / np.arange(1, p + 1)) + hidden + 1.5 * shifts[:, 1] + rng.normal(size=n)
    )
    frame = pd.DataFrame(exog).add_prefix("x")
    return frame.assign(y=outcome, treated=treated, site=pd.Categorical(site))


def estimator_table(draws: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), []
    estimators = {f"gamma {gamma:g}": {"gamma": gamma} for gamma in (0, 2, np.inf)}
    estimators["gamma 2, alpha 0.1"] = {"gamma": 2, "alpha": 0.1}
    for p, exact, estimand in (3, None, "ate"), (20, None, "att"), (20, "site", "ate"):
        for _ in range(draws):
            data = multisite_study(rng, 600, p, by_site=exact is not None)
            with warnings.catch_warnings(action="ignore", category=CausalMatchWarning):
                strata = None if exact is None else data[exact]
                exog = data.filter(like="x")
                design = cm.Design(exog, data["treated"], estimand=estimand, exact=strata, rng=rng)
                for name, settings in estimators.items():
                    result = design.estimate(data["y"], estimator=cm.Anchor(data["site"], **settings))
                    low, high = result.conf_int().iloc[0]
                    label = f"{estimand.upper()}, {p} covariates" + ", exact on site" * bool(exact)
                    rows.append((label, name, low <= 2 <= high, result.params.iloc[0] - 2, high - low))
    frame = pd.DataFrame(rows, columns=["design", "estimator", "covered", "bias", "width"])
    return frame.groupby(["design", "estimator"], sort=False).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["model", "estimator"])
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    table = model_table if options.part == "model" else estimator_table
    print(table(options.draws).round(3).to_string())


if __name__ == "__main__":
    main()
