"""The results of an anchor regression, with and without a penalty."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from causalmatch.anchor.elastic_net import Penalty, Solution, check_number, predict
from causalmatch.anchor.grid import warn_unconverged
from causalmatch.anchor.inference import Inference, Sampling, has_few_rows
from causalmatch.anchor.inputs import AnchorInputs
from causalmatch.anchor.resampling import bootstrap
from causalmatch.anchor.score_sets import Pieces, ScoreSet
from causalmatch.contracts import BoolArray, FloatArray
from causalmatch.data.frames import is_labelled, listed
from causalmatch.data.randomness import stream
from causalmatch.exceptions import spelled, within_memory
from causalmatch.inference.estimates import Estimates
from causalmatch.reporting.summary import Results, Summary, format_number, params_table

Model = TypeVar("Model")

NOT_CAUSAL = (
    "The coefficients are built for stable prediction under shifts of the anchors. "
    "They are in general not causal effects."
)
NO_SE = {
    "aliased": "the covariates are collinear, so other values fit as well. Leave one of them out.",
    "unreplicated": "a single row or cluster determines each, and no residual shows its noise.",
    "weak": "at this gamma each rests on differences between the anchors that are largely noise, as with "
    "weak instruments. Use the intervals and p-values, which allow for that.",
}
# A summary runs the bootstrap unasked only if the covariates store no more values than this.
QUICK_VALUES = 500_000
LISTED_ROWS = 50
FEW_DEGREES = 10


class BaseAnchorResults(Results, Generic[Model]):
    """What penalised and unpenalised fits share.

    Attributes
    ----------
    model : AnchorRegression
    gamma : float
    """

    def __init__(
        self,
        model: Model,
        inputs: AnchorInputs,
        gamma: float,
        coefficients: FloatArray,
        inference: Inference | None = None,
        cov_type: str | None = None,
    ) -> None:
        self.model, self.gamma, self._inputs, self._coefficients = model, gamma, inputs, coefficients
        shown = inputs.shown
        estimates = Estimates(coefficients[shown], inputs.names)
        if inference is not None:
            covariance, freedom = (
                inference.covariance[np.ix_(shown, shown)],
                inference.degrees_of_freedom[shown],
            )
            estimates = replace(estimates, extra=covariance, df=freedom)
        super().__init__(estimates, nobs=len(inputs.problem.endog), cov_type=cov_type)

    @cached_property
    @within_memory
    def fittedvalues(self) -> pd.Series:
        """The predictions for the analysed rows."""
        return pd.Series(predict(self._inputs.problem.exog, self._coefficients), self._inputs.rows.labels)

    @property
    def resid(self) -> pd.Series:
        """The outcome less `fittedvalues`."""
        return self._inputs.problem.endog - self.fittedvalues

    @within_memory
    def predict(self, exog: Any = None) -> pd.Series:
        """Predict new rows, given as the fitted covariates were. They need no anchors."""
        if exog is None:
            return self.fittedvalues.copy()
        values = predict(self._inputs.covariates.encode(exog), self._coefficients)
        return pd.Series(values, exog.index if is_labelled(exog) else None)

    @within_memory
    def worst_case_risk(self, strength: Any = None) -> Any:
        """The largest mean squared error over shifts of a `strength`, which by default is `gamma`.

        Strength 1 allows shifts as large as those between the anchors in the data, and 4 allows twice that.
        The figure comes from the fitted rows, so it is optimistic for a model with many coefficients.
        A number gives a float, and a sequence gives a Series.
        """
        strength = self.gamma if strength is None else strength
        strengths = list(strength) if np.ndim(strength) else [strength]
        for value in strengths:
            check_number("strength", value, np.inf)
        within, between = self._inputs.problem.risk_parts(self._coefficients)
        risks = [within + float(value) * between if between else within for value in strengths]
        if np.ndim(strength) == 0:
            return risks[0]
        return pd.Series(risks, pd.Index(strengths, name="strength"), name="worst_case_risk")

    def _facts(self) -> dict[str, str]:
        inputs = self._inputs
        levels = {name: codes.max() + 1 for name, codes in inputs.factors}
        anchors = [f"{name} ({count:,} level{'s' * int(count > 1)})" for name, count in levels.items()]
        if numeric := [str(name) for name in inputs.anchors if name not in levels]:
            rest = f" and {len(numeric) - 6:,} more" if numeric[6:] else ""
            anchors.append(f"{', '.join(numeric[:6])}{rest} (numeric)")
        dropped = f" ({inputs.rows.n_dropped:,} dropped for missing values)" if inputs.rows.n_dropped else ""
        observed, worst = self.worst_case_risk([1, self.gamma])
        facts = {
            "Outcome": inputs.outcome,
            "Anchors": "; ".join(anchors),
            "Gamma": f"{self.gamma:g}",
            "Observations": f"{self.nobs:,}{dropped}",
            "Mean squared error": format_number(observed),
        }
        if self.gamma > 1:
            facts["Worst-case risk"] = f"{format_number(worst)}, over shifts of strength {self.gamma:g}"
        return facts

    def _notes(self, n_levels: int) -> list[str]:
        notes, inputs = [NOT_CAUSAL], self._inputs
        if inputs.constants:
            notes.append(f"Constant columns are taken as the intercept: {listed(inputs.constants)}.")
        if self.gamma not in (0, 1) and has_few_rows(self.nobs, n_levels):
            notes.append(
                f"There are few rows to an anchor level ({self.nobs / n_levels:.1f} on average), so the "
                "projection absorbs noise and the target depends on the group size. The estimates and any "
                "intervals are for groups of this size, and larger groups would give other coefficients."
            )
        return notes


class AnchorResults(BaseAnchorResults[Model]):
    """An unpenalised fit. `df_resid` has a value for each coefficient, and `bse` is NaN where none is valid."""

    def __init__(
        self,
        model: Model,
        inputs: AnchorInputs,
        gamma: float,
        coefficients: FloatArray,
        inference: Inference,
        sampling: Sampling,
    ) -> None:
        super().__init__(model, inputs, gamma, coefficients, inference, sampling.cov_type)
        self._sampling, self._withheld = sampling, withheld_notes(inputs, inference)
        self._sets = _named_sets(inputs, inference)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values against zero. With weak anchors, they are those of the test behind `conf_set`."""
        pvalues = super().pvalues
        for name, found in self._sets.items():
            pvalues[name] = found.pvalue(0)
        return pvalues

    def conf_set(self, alpha: float = 0.05) -> dict[str, Pieces]:
        """Each coefficient's confidence set at level `1 - alpha`, as a list of (lower, upper) pairs.

        It is one interval, unless weak anchors make it two rays or the whole line.
        """
        limits = super().conf_int(alpha)
        plain = {name: [(low, high)] for name, low, high in limits.itertuples()}
        return plain | {name: found.pieces(alpha) for name, found in self._sets.items()}

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The lowest (column 0) and highest (column 1) values of `conf_set`. They may be infinite."""
        limits = super().conf_int(alpha)
        for name, found in self._sets.items():
            pieces = found.pieces(alpha)
            limits.loc[name] = pieces[0][0], pieces[-1][1]
        return limits

    def summary(self, alpha: float = 0.05) -> Summary:
        """The results as text, HTML or LaTeX, with intervals at level `1 - alpha`."""
        facts = self._facts() | {"Standard errors": str(self._sampling)}
        notes = self._notes(self._inputs.problem.decomposition.free_levels)
        if self._sets:
            facts["Intervals"] = "robust to weak anchors (Anderson-Rubin type)"
        notes += self._limit_notes() + self._weak_notes(alpha) + self._withheld
        freedom = self.df_resid[self.pvalues.notna()]
        if freedom.min() < FEW_DEGREES:
            notes.append(
                f"Few rows or clusters carry {listed(freedom.index[freedom < FEW_DEGREES])}, so the t "
                f"distribution has as few as {freedom.min():.1f} degrees of freedom. See df_resid."
            )
        if self._inputs.factors and not self._sampling.groupings:
            notes.append(
                "The intervals are for the anchor levels in the data. If these stand for a wider population "
                'of levels, use cov_type="cluster".'
            )
        return Summary("Anchor Regression Results", facts, [params_table(self, alpha)], notes)

    def _weak_notes(self, alpha: float) -> list[str]:
        if not self._sets:
            return []
        notes = [
            "The anchors are weak for this gamma, so the intervals and p-values come from a score test of the "
            "Anderson-Rubin type, which allows for that, and not from the standard errors."
        ]
        sets = {name: found.pieces(alpha) for name, found in self._sets.items()}
        notes += _unbounded_notes(sets, alpha)
        rays = [
            f"{name} is at most {format_number(pieces[0][1])} or at least {format_number(pieces[1][0])}"
            for name, pieces in sets.items()
            if len(pieces) == 2
        ]
        if rays:
            notes.append(f"Some sets are two rays, whose gap the table doesn't show: {'; '.join(rays)}.")
        if outside := [
            name for name, pieces in sets.items() if not any(a <= self.params[name] <= b for a, b in pieces)
        ]:
            notes.append(
                f"The estimates of {listed(outside)} lie outside their sets. Noise in the anchors' effects "
                "pulls an estimate towards least squares, and the sets correct for that."
            )
        return notes

    def _limit_notes(self) -> list[str]:
        fit = self._inputs.problem.decomposition
        if self.gamma == np.inf and (fit.between == 0).any():
            return [
                f"The anchors shift {np.count_nonzero(fit.between)} of the {len(fit.between)} directions of "
                "the covariates, too few for two-stage least squares. This is the diluted causal limit: "
                "least squares among the coefficients whose residuals depend least on the anchors."
            ]
        if self.gamma == 0 and (fit.within == 0).any():
            return [
                "The anchors determine some covariates, so adjusting for the anchors leaves nothing of those. "
                "Their coefficients are the limits as gamma falls to 0."
            ]
        return []


class RegularizedAnchorResults(BaseAnchorResults[Model]):
    """A lasso, elastic net or ridge fit. It has no valid standard errors, so `bse` and `pvalues` are NaN.

    Attributes
    ----------
    alpha, L1_wt : float
    converged : bool
    iterations : int
    """

    def __init__(
        self,
        model: Model,
        inputs: AnchorInputs,
        gamma: float,
        solution: Solution,
        penalty: Penalty,
        seed: int,
    ) -> None:
        super().__init__(model, inputs, gamma, solution.params)
        self._penalty, self._seed, self.alpha, self.L1_wt = penalty, seed, penalty.alpha, penalty.L1_wt
        self.converged, self.iterations = solution.converged, solution.iterations
        self._selection: tuple[pd.Series, Sampling] | None = None

    @within_memory
    def selection_frequencies(self, *, reps: int = 100, groups: Any = None) -> pd.Series:
        """The share of `reps` bootstrap refits in which each slope is not zero. `summary` then shows them.

        They resample rows, the levels of a categorical anchor that has many small ones, or `groups`.
        """
        sampling = Sampling.read(self._inputs, "bootstrap", {"groups": groups, "reps": reps})
        solutions = bootstrap(
            lambda resample: resample.solve(self.gamma, self._penalty),
            self._inputs.problem,
            next(iter(sampling.groupings.values()), None),
            reps,
            stream(self._seed, "bootstrap"),
        )
        counts, failures = np.zeros(len(self._coefficients)), 0
        for solution in solutions:
            counts += solution.params != 0
            failures += not solution.converged
        warn_unconverged(failures, reps)
        self._selection = (
            pd.Series(counts[self._inputs.shown] / reps, self.params.index, name="selected").iloc[1:],
            sampling,
        )
        return self._selection[0].copy()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficients, and their selection frequencies if those are known or quick to find."""
        if self._selection is None and self._selects and self._inputs.problem.exog.size <= QUICK_VALUES:
            self.selection_frequencies()
        frame = self.params.to_frame("coef")
        if self._selection is not None:
            frame["selected"] = np.append(1.0, self._selection[0])
        return frame

    def summary(self, alpha: float = 0.05) -> Summary:
        """The results as text, HTML or LaTeX. There are no intervals, so `alpha` has no effect."""
        frame, notes = self.summary_frame(), self._notes(self._inputs.problem.projection.n_levels)
        kind = {0.0: "ridge", 1.0: "lasso"}.get(self.L1_wt, f"elastic net, L1_wt = {self.L1_wt:g}")
        facts = self._facts() | {
            "Penalty": f"{kind}, alpha = {self.alpha:g}",
            "Non-zero slopes": f"{np.count_nonzero(self.params.iloc[1:]):,} of {len(self.params) - 1:,}",
            "Converged": "yes" if self.converged else "NO",
        }
        if not self.converged:
            notes.insert(0, unconverged_note(self._penalty))
        notes.append("A penalised fit is biased, so it has no standard errors or tests.")
        table = frame.map(format_number)
        if self._selection is not None:
            table["selected"] = frame["selected"].map("{:.0%}".format)
            notes.append(f'"selected" is the share of refits that keep a slope ({self._selection[1]}).')
        elif self._selects:
            notes.append("Call selection_frequencies() to see how often each slope is kept in a bootstrap.")
        if len(table) > LISTED_ROWS:
            size = np.append(np.inf, self.params.abs().iloc[1:])
            rows = np.sort(np.argsort(-size, kind="stable")[: min(LISTED_ROWS, np.count_nonzero(size))])
            table = table.iloc[rows]
            whole = spelled("summary_frame()", r="coef()")
            notes.append(f"Listed are the {len(rows) - 1} largest slopes. {whole} has them all.")
        return Summary("Regularized Anchor Regression Results", facts, [table], notes)

    @property
    def _selects(self) -> bool:
        return self.alpha * self.L1_wt > 0 and self.converged


def withheld_notes(inputs: AnchorInputs, inference: Inference) -> list[str]:
    """Which coefficients have no standard error, and why."""
    names = np.array(inputs.names)
    return [
        f"No valid standard error exists for {listed(names[flags[inputs.shown]])}: {NO_SE[reason]}"
        for reason, flags in inference.withheld.items()
        if flags[inputs.shown].any()
    ]


def fit_warnings(inputs: AnchorInputs, inference: Inference) -> list[str]:
    """Which coefficients have no standard error, or no bounded 95% interval."""
    sets = {name: found.pieces(0.05) for name, found in _named_sets(inputs, inference).items()}
    return _unbounded_notes(sets, 0.05) + withheld_notes(inputs, inference)


def _named_sets(inputs: AnchorInputs, inference: Inference) -> dict[str, ScoreSet]:
    positions = zip(inputs.names, inputs.shown.tolist(), strict=True)
    return {name: inference.sets[position] for name, position in positions if position in inference.sets}


def _unbounded_notes(sets: dict[str, Pieces], alpha: float) -> list[str]:
    names = [name for name, pieces in sets.items() if np.isinf(pieces).any()]
    if not names:
        return []
    return [
        f"The {100 * (1 - alpha):g}% confidence set is unbounded for {listed(names)}: the anchors are too weak "
        "to rule out values of any size. Lower gamma, or use anchors that shift the covariates more."
    ]


def unconverged_note(penalty: Penalty) -> str:
    """That a penalised fit stopped short."""
    return (
        f"The solver did not converge with maxiter={penalty.maxiter:,}, so these coefficients "
        "don't minimise the objective. Raise maxiter or alpha."
    )


def analysed_rows(results: BaseAnchorResults[Any]) -> BoolArray:
    """Which of the supplied rows a fit used."""
    return results._inputs.rows.kept
