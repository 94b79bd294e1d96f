"""How far an estimate moves when nothing changes but the seed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalmatch.reporting.plots import BLUE, GREY, VERMILION, styled_axes
from causalmatch.reporting.summary import Summary, format_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Averaging away a spread of this share of the SE would shorten the interval by about 3%.
SMALL_SHARE = 0.25


@dataclass(frozen=True, repr=False, eq=False)
class SeedSpread:
    """The estimates under several seeds.

    Attributes
    ----------
    estimand : "ATE", "ATT" or "ATC"
    table : DataFrame
        A row for each fit: `seed`, `estimate`, `std_err` and, for RHPT, `n_bits`.
    """

    estimand: str
    table: pd.DataFrame

    def summary_frame(self) -> pd.DataFrame:
        """The `mean`, `sd`, `min` and `max` over seeds and the mean `std_err`, for each number of bits."""
        groups = self.table.groupby(self.table.get("n_bits", lambda _: self.estimand))
        frame = groups["estimate"].agg(mean="mean", sd="std", min="min", max="max")
        return frame.assign(std_err=groups["std_err"].mean())

    @property
    def statement(self) -> str:
        """The finding in plain language, for the largest number of bits."""
        frame = self.summary_frame()
        last = frame.iloc[-1]
        subject = f"the {self.estimand}" + (f" at {frame.index[-1]:,} bits" if self._has_bits else "")
        if last["max"] - last["min"] <= 1e-9 * np.fmax(abs(last["mean"]), last["std_err"]):
            return f"Every seed gives the same estimate of {subject}."
        finding = (
            f"Over seeds, {subject} runs from {format_number(last['min'])} to {format_number(last['max'])}."
        )
        if not last["std_err"] > 0:
            return finding
        share = last["sd"] / last["std_err"]
        finding += f" Its SD is {share:.0%} of the standard error, so the seed matters"
        if share < SMALL_SHARE:
            return f"{finding} little."
        cure = "Raise n_bits or n_neighbors" if self._has_bits else "Raise n_neighbors"
        return f"{finding}. {cure}, or report the spread. Never choose a seed by its result."

    def summary(self) -> Summary:
        """The spread as text, HTML or LaTeX."""
        shown = self.summary_frame().map(format_number).rename(columns={"sd": "SD", "std_err": "std err"})
        seeds = self.table["seed"]
        facts = {"Seeds": f"{seeds.nunique()}, from {seeds.min()} to {seeds.max()}"}
        return Summary(f"Spread of the {self.estimand} over seeds", facts, [shown], [self.statement])

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each seed's estimate, by number of bits, over a band of one standard error about their mean."""
        ax, frame = styled_axes(ax), self.summary_frame()
        places = np.arange(len(frame))
        estimates = self.table["estimate"].to_numpy().reshape(len(frame), -1)
        across = places[:, None] + np.linspace(-0.25, 0.25, estimates.shape[1])
        if frame["std_err"].notna().any():
            low = frame["mean"] - frame["std_err"]
            band = ax.bar(
                places, 2 * frame["std_err"], 0.7, low, color=GREY, alpha=0.2, label="± 1 standard error"
            )
            for bar in band:
                bar.sticky_edges.y.clear()
        ax.plot(across.ravel(), estimates.ravel(), "o", color=BLUE, markersize=3.5, label="One seed")
        ax.hlines(frame["mean"], places - 0.35, places + 0.35, color=VERMILION, label="Mean")
        ax.set_xticks(places, [f"{bits:,}" if self._has_bits else "" for bits in frame.index])
        ax.set(xlabel="Bits" if self._has_bits else "Seeds", ylabel=f"Estimated {self.estimand}")
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
        return ax

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    @property
    def _has_bits(self) -> bool:
        return "n_bits" in self.table
