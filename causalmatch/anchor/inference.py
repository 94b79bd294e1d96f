"""Which rows count as independent, what an interval should cover, and when there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from causalmatch.anchor.covariance import Sandwich
from causalmatch.anchor.inputs import AnchorInputs
from causalmatch.anchor.problem import Problem
from causalmatch.anchor.resampling import bootstrap
from causalmatch.anchor.score_sets import ScoreSet, ScoreTest
from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.data.cohort import read_clusters
from causalmatch.exceptions import DataError, check_choice, check_count, entry
from causalmatch.inference.variance import groups_option

# With fewer rows a level than this, and more levels than both of these, the levels are the sample.
MANY_ROWS = 50
MANY_LEVELS = 20
# Past the first share of noise in a coefficient (a first-stage F of 20), intervals come from the score test.
# Past the second, standard errors widen in proportion, and past the third there are none.
BIASED, NOISY, WEAK = 0.05, 0.1, 0.2
# With one instrument, the t test holds its 5% level only above this first-stage F (Lee, McCrary, Moreira and
# Porter 2022).
STRONG_F = 104.7

SETTINGS = {"robust": (), "cluster": ("groups",), "bootstrap": ("groups", "reps")}
REPS = 500


@dataclass(frozen=True)
class Inference:
    """The uncertainty of the intercept and the slopes.

    Attributes
    ----------
    covariance : (p + 1, p + 1) floats
        NaN for a coefficient that has no valid standard error.
    degrees_of_freedom : (p + 1,) floats
    withheld : mapping
        From each reason for a NaN ("aliased", "unreplicated" or "weak") to the coefficients it applies to.
    sets : mapping
        From a coefficient's position to the test that replaces its t test. It is empty if the anchors are strong.
    """

    covariance: FloatArray
    degrees_of_freedom: FloatArray
    withheld: dict[str, BoolArray]
    sets: dict[int, ScoreSet]


@dataclass(frozen=True)
class Sampling:
    """`cov_type` and `cov_kwds`, checked and with their defaults filled in.

    Attributes
    ----------
    groupings : the codes of each clustering, by name. It is empty if rows are independent.
    reps : the number of bootstrap draws, or None for the sandwich
    """

    cov_type: str
    groupings: dict[str, IntArray]
    reps: int | None

    @classmethod
    def read(cls, inputs: AnchorInputs, cov_type: str | None, cov_kwds: Mapping[str, Any] | None) -> Self:
        """Refuse settings that `cov_type` would ignore. With no `cov_type`, they and the anchors choose it."""
        check_choice("cov_type", cov_type, (*SETTINGS, None))
        settings = {key: value for key, value in (cov_kwds or {}).items() if value is not None}
        for key in settings:
            if key not in SETTINGS[cov_type or "bootstrap"]:
                raise ValueError(
                    f"{entry('cov_kwds', key)} doesn't apply to cov_type={cov_type!r}: "
                    "cluster takes groups; bootstrap takes groups and reps."
                )
        reps = settings.get("reps", REPS if cov_type == "bootstrap" else None)
        if reps is not None:
            check_count("reps", reps, 2)
        if cov_type == "robust":
            return cls(cov_type, {}, None)

        if "groups" in settings:
            table = inputs.rows.lookup(settings["groups"], "groups")
            groupings = {str(table.columns[0]): read_clusters(table)}
        else:
            factors = [(str(name), codes) for name, codes in inputs.factors]
            groupings = {name: codes for name, codes in factors if has_few_rows(len(codes), codes.max() + 1)}
            if cov_type == "cluster" and not groupings:
                groupings = dict(factors[:1])
        if cov_type == "cluster" and not groupings:
            raise ValueError(f'No anchor is categorical, so cov_type="cluster" needs {groups_option()}.')
        for name, codes in groupings.items():
            if codes.max() == 0:
                raise DataError(f"All rows are in one cluster of {name!r}. Pass groups with more levels.")
        return cls("bootstrap" if reps else "cluster" if groupings else "robust", groupings, reps)

    def __str__(self) -> str:
        clusters = " and ".join(f"{name} ({codes.max() + 1:,})" for name, codes in self.groupings.items())
        if self.reps:
            return (
                f"bootstrap, {self.reps:,} resamples of {'clusters of ' + clusters if clusters else 'rows'}"
            )
        return f"cluster, by {clusters}" if clusters else "robust"


def has_few_rows(n_rows: int, n_levels: int) -> bool:
    """Whether the levels are so small that their size is part of what the coefficients estimate."""
    return n_levels >= MANY_LEVELS and n_rows / n_levels < min(MANY_ROWS, n_levels)


def infer(
    problem: Problem,
    gamma: float,
    groupings: Sequence[IntArray],
    *,
    reps: int | None = None,
    rng: np.random.Generator,
) -> Inference:
    """The sandwich covariance, or with `reps` the bootstrap one, of the unpenalised fit.

    Without `groupings` the rows are independent. The covariances of crossed groupings are added, which
    counts each row's own noise more than once and so errs on the long side.
    """
    fit = problem.decomposition
    sandwich = Sandwich(fit, gamma)
    parts = [sandwich.by_cluster(groups) for groups in groupings] or [sandwich.by_row()]
    withheld = {
        "aliased": fit.aliased,
        "unreplicated": np.any([part.unreplicated for part in parts], axis=0) & ~fit.aliased,
    }
    matrices = [part.matrix for part in parts]
    if reps is not None:
        units: Sequence[IntArray | None] = groupings or [None]
        matrices = [_bootstrap_covariance(problem, gamma, groups, reps, rng) for groups in units]
    covariance = np.sum(matrices, axis=0)
    freedom = np.min([part.degrees_of_freedom for part in parts], axis=0)
    sets = {}
    if not has_few_rows(len(problem.endog), fit.free_levels):
        # Here the target is the population coefficient, so the error includes the bias from it.
        bias = sandwich.noise_bias()
        noise = sandwich.noise_share()
        widening = np.maximum(noise / NOISY, 1)
        covariance = (covariance + np.outer(bias, bias)) * np.outer(widening, widening)
        estimable = ~np.any([*withheld.values()], axis=0)
        withheld["weak"] = (noise > WEAK) & estimable
        if gamma > 1 and fit.between.any():
            test = ScoreTest(sandwich, groupings)
            if max(noise.max(), test.absorbed_share()) > BIASED or test.instability() > 1 / STRONG_F:
                found = test.sets(np.sum([part.canonical for part in parts], axis=0), freedom)
                sets = {position: each for position, each in enumerate(found) if estimable[position]}
    invalid = np.any([*withheld.values()], axis=0)
    covariance[invalid] = covariance[:, invalid] = np.nan
    return Inference(covariance, freedom, withheld, sets)


def _bootstrap_covariance(
    problem: Problem, gamma: float, groups: IntArray | None, reps: int, rng: np.random.Generator
) -> FloatArray:
    def refit(resample: Problem) -> FloatArray:
        fit = resample.decomposition
        # A resample that misses a rare level says nothing of its coefficient.
        return np.where(fit.aliased, np.nan, fit.params(gamma))

    draws = pd.DataFrame(bootstrap(refit, problem, groups, reps, rng))
    n_units = len(problem.endog) if groups is None else groups.max() + 1
    return draws.cov().to_numpy() * n_units / (n_units - 1)
