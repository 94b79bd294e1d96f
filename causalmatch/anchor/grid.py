"""Grids of gamma and alpha, and the plot of coefficients along one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import pandas as pd

from causalmatch.anchor.elastic_net import ElasticNet, Penalty, check_number
from causalmatch.anchor.problem import Problem, Setting
from causalmatch.contracts import FloatArray
from causalmatch.exceptions import DataError, warn
from causalmatch.reporting.plots import GREY, plain, styled_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Values: TypeAlias = float | str | Sequence[float] | FloatArray

GAMMAS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0, np.inf)
N_ALPHAS = 20
NAMED_LINES = 10


@dataclass(frozen=True)
class Grid:
    """Settings in the order that solves fastest, and the labels of those that the user asked for."""

    settings: list[Setting]
    index: pd.Index
    positions: list[int]

    @classmethod
    def read(cls, problem: Problem, own: float, gamma: Values | None, alpha: Values, L1_wt: float) -> Self:
        """Cross `gamma` and `alpha`. The index has a level for each of the two that isn't a single number."""
        check_number("L1_wt", L1_wt, 1)
        if gamma is None:
            gamma = own if _varies(alpha) else "auto"
        gammas = list(GAMMAS) if _is_auto(gamma) else _numbers("gamma", gamma, np.inf)
        alphas = _alpha_grid(problem, gammas, L1_wt) if _is_auto(alpha) else _numbers("alpha", alpha, None)
        index = pd.MultiIndex.from_product([gammas, alphas], names=["gamma", "alpha"])
        pairs = sorted(set(index), key=lambda pair: (pair[0], -pair[1]))
        positions = [pairs.index(pair) for pair in index]
        if not (_varies(gamma) and _varies(alpha)):
            index = index.get_level_values("alpha" if _varies(alpha) else "gamma")
        return cls([(gamma, Penalty(alpha, L1_wt)) for gamma, alpha in pairs], index, positions)

    def table(self, values: FloatArray, columns: Any) -> pd.DataFrame:
        """A frame of `values`, which have a row for each of `settings`."""
        return pd.DataFrame(values[self.positions], index=self.index, columns=columns)


def warn_unconverged(failures: int, fits: int) -> None:
    """Say how many of some penalised fits stopped short."""
    if failures:
        warn(f"{failures:,} of {fits:,} penalised fits did not converge. Raise the smallest alpha.")


def draw_path(path: pd.DataFrame, ax: "Axes | None") -> "Axes":
    """A line for each column over a logarithmic axis, with 0 and ∞ set apart at its ends."""
    if path.index.nlevels > 1:
        raise ValueError("plot_path draws one of gamma and alpha at a time. Give the other as one number.")
    path = path.sort_index()
    path = path.loc[:, (path != 0).any()]
    values = path.index.to_numpy()
    inner = (values > 0) & np.isfinite(values)
    low, high = np.log10(values[inner][[0, -1]]) if inner.any() else (0.0, 0.0)
    gap = max(high - low, 1) / 8
    positions = np.log10(np.clip(values, 10 ** (low - gap), 10 ** (high + gap)))

    ax = styled_axes(ax)
    ax.axhline(0, color=GREY, linewidth=0.6)
    order = np.argsort(-path.abs().max().to_numpy(), kind="stable")
    if len(order) > NAMED_LINES:
        ax.plot(positions, path.iloc[:, order[NAMED_LINES:]], color=GREY, linewidth=0.6, alpha=0.4)
    named = path.iloc[:, np.sort(order[:NAMED_LINES])]
    if named.size:
        lines = ax.plot(positions, named, marker="o", markersize=3)
        ax.legend(lines, list(map(plain, named)), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    if path.index.name == "gamma" and low <= 0 <= high:
        ax.axvline(0, color=GREY, linewidth=0.6, linestyle=":")

    decades = np.arange(np.ceil(low - 1e-9), high + 1e-9, 1 + (high - low) // 8)
    ticks = {tick: f"{10**tick:.3g}" for tick in (decades if len(decades) > 1 else (low, high))}
    ends = zip(positions[~inner], values[~inner], strict=True)
    ticks |= {position: "∞" if value else "0" for position, value in ends}
    ax.set_xticks(list(ticks), list(ticks.values()))
    ax.set(
        xlabel="gamma (1 is least squares)" if path.index.name == "gamma" else "alpha", ylabel="Coefficient"
    )
    return ax


def _is_auto(values: Values) -> bool:
    return isinstance(values, str) and values == "auto"


def _varies(values: Values) -> bool:
    return _is_auto(values) or np.ndim(values) > 0


def _numbers(name: str, values: Any, upper: float | None) -> list[float]:
    items = list(values) if np.ndim(values) else [values]
    for item in items or [values]:
        check_number(name, item, upper)
    return [float(item) for item in items]


def _alpha_grid(problem: Problem, gammas: list[float], L1_wt: float) -> list[float]:
    """From an alpha that keeps no column at the median finite gamma, down to a slight penalty."""
    gamma = float(np.median([gamma for gamma in gammas if np.isfinite(gamma)] or [1.0]))
    net = ElasticNet(problem.endog, problem.exog, problem.projection)
    largest, ordinary = net.largest_alpha(gamma), net.largest_alpha(1)
    if largest * ordinary == 0:
        raise DataError("No covariate is correlated with the outcome, so every alpha gives the same fit.")
    smallest = min(largest, ordinary) * (1e-2 if problem.exog.shape[1] >= len(problem.endog) else 1e-3)
    return np.geomspace(largest / max(L1_wt, 1e-2), smallest, N_ALPHAS).tolist()
