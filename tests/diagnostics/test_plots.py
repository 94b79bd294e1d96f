import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from causalmatch.reporting.plots import love_plot, overlap_plot, styled_axes


def test_love_plot_shows_the_worst_rows_as_plain_text():
    table = pd.DataFrame(
        {"smd_before": [0.9, -0.5, 0.2, np.inf], "smd_after": [0.01, -0.3, 0.1, np.inf]},
        index=["balanced", r"$\nocommand$", "age", "separating"],
    )
    ax = love_plot(table, ax=Figure().subplots(), limit=3)
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["age", r"\$\nocommand\$", "separating"]
    np.testing.assert_allclose(ax.lines[1].get_xdata(), [0.1, 0.3, ax.get_xlim()[1]])
    assert "3 of 4" in ax.get_ylabel()


def test_overlap_plot_shows_each_arm_before_and_after():
    logit, treatment = np.array([0.0, 1, 0, 1]), np.array([True, True, False, False])
    ax = overlap_plot(logit, treatment, np.array([1.0, 3, 0, 2]), ax=Figure().subplots())
    ends = [patch.get_data().values[[0, -1]] for patch in ax.patches]
    np.testing.assert_allclose(ends, [[0.5, 0.5], [0.25, 0.75], [-0.5, -0.5], [0, -1]])


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"causalmatch-rhpt\[plot\]"):
        styled_axes()
