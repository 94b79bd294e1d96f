"""The house style of plots, the Love plot and the overlap plot. matplotlib loads on first use."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalmatch.contracts import BoolArray, FloatArray
from causalmatch.diagnostics.balance import THRESHOLD, arm_shares, wide_lines, worst_rows
from causalmatch.exceptions import check_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Blue and vermilion stay apart for colour-blind readers.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREY = "#7F7F7F"


LONGEST_LABEL = 40


def styled_axes(ax: "Axes | None" = None, *, size: tuple[float, float] = (6.4, 4.0)) -> "Axes":
    """A new Axes of `size` inches in the house style, or the caller's own `ax` as it is."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib. Install the `plot` extra: pip install "causalmatch-rhpt[plot]".'
        ) from error
    _, new = pyplot.subplots(figsize=size, layout="constrained")
    new.spines[["top", "right"]].set_visible(False)
    new.set_axisbelow(True)
    return new


def plain(label: object) -> str:
    """A user's label as matplotlib text, with dollar signs kept from starting a formula."""
    return str(label).replace("$", r"\$")


def love_plot(
    table: pd.DataFrame,
    *,
    ax: "Axes | None" = None,
    limit: int = 30,
    threshold: float | None = THRESHOLD,
    step: str = "matching",
) -> "Axes":
    """Plot the absolute standardised differences of a balance table, before and after matching.

    Of more than `limit` covariates, those worst after matching are shown. A dashed line marks `threshold`.
    """
    check_count("limit", limit)
    worst = worst_rows(table, limit)
    blocks = list(dict.fromkeys(table.get("block", [])))
    places = worst["block"].map(blocks.index).to_numpy() if blocks else np.zeros(len(worst))
    order = np.lexsort((worst["smd_before"].abs(), -places))
    shown, places = worst.iloc[order][["smd_before", "smd_after"]].abs(), places[order]
    endings = np.where(wide_lines(worst).iloc[order], " (all columns)", "")
    ax = styled_axes(ax, size=(6.4, 1.5 + 0.22 * len(shown)))

    sizes = shown.to_numpy()
    edge = 1.08 * max(sizes[np.isfinite(sizes)].max(initial=THRESHOLD), threshold or 0)
    before, after = np.minimum(sizes, edge).T
    rows = np.arange(len(shown))
    ax.hlines(rows, before, after, color="0.8", linewidth=1)
    ax.plot(before, rows, "o", color=GREY, mfc="white", clip_on=False, zorder=3, label=f"Before {step}")
    ax.plot(after, rows, "o", color=BLUE, clip_on=False, zorder=3, label=f"After {step}")
    for row in rows[np.isinf(sizes).any(axis=1)]:
        ax.annotate("∞", (edge, row), xytext=(6, 0), textcoords="offset points", va="center")
    if threshold is not None:
        ax.axvline(threshold, color=GREY, linestyle="--", linewidth=0.8, zorder=1)

    ax.set_yticks(
        rows, [plain(_shorten(str(name))) + end for name, end in zip(shown.index, endings, strict=True)]
    )
    for row in np.flatnonzero(np.diff(places)):
        ax.axhline(row + 0.5, color=GREY, linewidth=0.6)
    ax.grid(axis="y", color="0.94")
    ax.set(xlim=(0, edge), ylim=(-0.7, len(shown) - 0.3), xlabel="Absolute standardised mean difference")
    if len(shown) < len(table):
        ax.set_ylabel(f"The {len(shown)} of {len(table):,} covariates least balanced after {step}")
    legend_above(ax)
    return ax


def overlap_plot(
    logit: FloatArray,
    treatment: BoolArray,
    weights: FloatArray,
    *,
    ax: "Axes | None" = None,
    step: str = "matching",
) -> "Axes":
    """Plot mirrored histograms of the propensity logit: treated above, controls below.

    The arrays have shape (n,). Shading counts each arm's rows, and an outline weighs them by `weights`.
    """
    ax = styled_axes(ax)
    edges = np.histogram_bin_edges(logit, bins=int(np.clip(np.sqrt(len(logit)), 10, 40)))
    for label, arm, sign, color in (("Treated", treatment, 1, VERMILION), ("Control", ~treatment, -1, BLUE)):
        before, after = (
            sign * np.histogram(logit, edges, weights=arm_shares(stage, arm))[0]
            for stage in (np.ones(len(logit)), weights)
        )
        ax.stairs(before, edges, fill=True, color=color, alpha=0.3, label=f"{label}, before {step}")
        ax.stairs(after, edges, color=color, linewidth=1.4, label=f"{label}, after {step}")
    ax.axhline(0, color="black", linewidth=0.8)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * abs(share):g}%")
    ax.set(xlabel="Estimated log odds of treatment", ylabel="Share of the arm")
    legend_above(ax)
    return ax


def legend_above(ax: "Axes") -> None:
    """Put the legend over the plot, in two columns."""
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def _shorten(label: str) -> str:
    """Cut from the middle, since a factor's level stands at the end."""
    half = LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"
