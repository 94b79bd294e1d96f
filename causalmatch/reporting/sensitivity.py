"""What a sensitivity analysis found, as numbers and in words."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalmatch.reporting.summary import Summary, format_number, format_pvalue, limit_labels


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(ABC):
    """How strong a hidden confounder would have to be to overturn a result.

    Attributes
    ----------
    estimand : "ATE", "ATT" or "ATC"
    effect : float
    alpha : float
        The two-sided level at which the result counts as overturned.
    table : DataFrame
        A row for each strength of confounding, with the range of the estimate (`effect_lower`,
        `effect_upper`) and an interval that allows for both bias and chance (`ci_lower`, `ci_upper`).
    e_value, e_value_ci : float or None
        For a binary outcome, the E-values of the risk ratio and of its interval.
    """

    estimand: str
    effect: float
    alpha: float
    table: pd.DataFrame
    e_value: float | None
    e_value_ci: float | None

    @property
    def statement(self) -> str:
        """The finding in plain language."""
        return " ".join([self._finding(), *self._e_value_finding()])

    def summary(self) -> Summary:
        """The analysis as text, HTML or LaTeX."""
        facts = {self.estimand: format_number(self.effect)} | self._facts()
        if self.e_value is not None:
            facts["E-value"] = f"{self.e_value:.2f} (risk ratio), {self.e_value_ci:.2f} (its interval)"
        low, high = limit_labels(self.alpha)
        labels = {"effect_lower": "effect from", "effect_upper": "to", "ci_lower": low, "ci_upper": high}
        shown = self.table.map(format_number).rename(columns=labels)
        notes = [self._finding(), *self._e_value_finding()]
        return Summary("Sensitivity to Hidden Confounding", facts, [self._labelled(shown)], notes)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    @abstractmethod
    def _facts(self) -> dict[str, str]: ...

    @abstractmethod
    def _finding(self) -> str: ...

    @abstractmethod
    def _labelled(self, shown: pd.DataFrame) -> pd.DataFrame: ...

    @property
    def _level(self) -> str:
        return f"{100 * (1 - self.alpha):g}%"

    def _e_value_finding(self) -> list[str]:
        if self.e_value is None:
            return []
        finding = (
            f"A hidden confounder tied to both treatment and outcome by risk ratios of {self.e_value:.2f} "
            "could explain away the risk ratio, and one that is weaker on both counts could not."
        )
        if self.e_value_ci == 1:
            return [f"{finding} The ratio's {self._level} interval already includes 1."]
        return [f"{finding} Ratios of {self.e_value_ci:.2f} could make the {self._level} interval include 1."]


@dataclass(frozen=True, repr=False, eq=False)
class RosenbaumSensitivity(Sensitivity):
    """Rosenbaum bounds. `table` is indexed by Γ, and its `pvalue` is the largest two-sided p-value.

    A binary outcome can have no constant effect, so its table holds the p-values alone.

    Attributes
    ----------
    gamma : float
        The hidden bias at which the effect stops being significant; 1 if it isn't significant without any.
    test : str
    """

    gamma: float
    test: str

    def _facts(self) -> dict[str, str]:
        return {"Method": f"Rosenbaum bounds, {self.test}", "Critical Γ": f"{self.gamma:.2f}"}

    def _finding(self) -> str:
        level = f"at the {100 * self.alpha:g}% level"
        if self.gamma == 1:
            return f"This test finds no effect {level} even without hidden bias (Γ = 1)."
        return (
            f"The effect stays significant {level} unless a hidden confounder makes the odds of "
            f"treatment differ between matched units by a factor (Γ) of {self.gamma:.2f} or more."
        )

    def _labelled(self, shown: pd.DataFrame) -> pd.DataFrame:
        shown["pvalue"] = self.table["pvalue"].map(format_pvalue)
        shown = shown.rename(index="{:g}".format, columns={"pvalue": "largest p-value"})
        return shown.rename_axis("Γ")


@dataclass(frozen=True, repr=False, eq=False)
class OmittedVariableSensitivity(Sensitivity):
    """Omitted-variable bounds. `table` is indexed by the share that the confounder explains.

    Attributes
    ----------
    robustness_value : float
        The share of the remaining variation in both outcome and treatment that could bring the estimate to 0.
    robustness_value_ci : float
        The share that could make the interval include 0; 0 if it already does.
    """

    robustness_value: float
    robustness_value_ci: float

    def _facts(self) -> dict[str, str]:
        values = (
            f"{_percent(self.robustness_value)} (estimate), {_percent(self.robustness_value_ci)} (interval)"
        )
        return {"Method": "omitted-variable bounds", "Robustness value": values}

    def _finding(self) -> str:
        finding = (
            f"A hidden confounder that explains less than {_percent(self.robustness_value)} of the variation "
            "that the covariates leave, in both the outcome and the treatment, can't bring the "
            f"{self.estimand} to zero."
        )
        if self.robustness_value_ci == 0:
            return f"{finding} The {self._level} interval includes zero even without one."
        return (
            f"{finding} One that explains {_percent(self.robustness_value_ci)} of both could make the "
            f"{self._level} interval include zero."
        )

    def _labelled(self, shown: pd.DataFrame) -> pd.DataFrame:
        return shown.rename(index=lambda share: f"{100 * share:g}%").rename_axis("Share explained")


def _percent(share: float) -> str:
    return np.format_float_positional(100 * share, precision=3, fractional=False, trim="-") + "%"
