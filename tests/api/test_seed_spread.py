import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import causalmatch as cm

pytestmark = pytest.mark.filterwarnings("error")


def fit(estimator="difference", **options):
    rng = np.random.default_rng(0)
    exog = pd.DataFrame(rng.normal(size=(150, 3)), index=np.arange(150)[::-1])
    treatment = exog[0] + rng.logistic(size=150) > 0
    endog = (exog.sum(axis=1) + treatment + rng.normal(size=150)).mask(exog.index == 7)
    return cm.Matching(endog, exog, treatment, missing="drop", **options).fit(estimator=estimator)


def test_each_row_is_the_fit_under_its_seed():
    table = fit(representation=cm.RHPT(n_bits=64), rng=5).seed_spread(n_seeds=3).table
    assert table["seed"].tolist() == [5, 6, 7]
    for row in table.itertuples():
        alone = fit(representation=cm.RHPT(n_bits=64), rng=row.seed)
        assert (row.n_bits, row.estimate, row.std_err) == (64, alone.params["ATE"], alone.bse["ATE"])


def test_more_bits_narrow_the_spread_and_the_plot_shows_every_fit():
    spread = fit().seed_spread(n_seeds=8, n_bits=[16384, 16])
    frame = spread.summary_frame()
    assert frame.index.tolist() == [16, 16384]
    assert frame.loc[16384, "sd"] < frame.loc[16, "sd"] / 2
    assert "16,384 bits" in repr(spread).replace("\n    ", " ")
    ax = spread.plot(ax=Figure().subplots())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), spread.table["estimate"])


def test_the_statement_says_whether_the_seed_matters():
    assert "Never choose a seed" in fit(representation=cm.JL(n_components=1)).seed_spread().statement
    steady = fit(representation="mahalanobis", estimand="att").seed_spread(n_seeds=2)
    assert steady.statement == "Every seed gives the same estimate of the ATT."
    assert steady.summary_frame().index.tolist() == ["ATT"]


@pytest.mark.parametrize(
    ("representation", "options", "message"),
    [
        ("pca", {"n_bits": 64}, "n_bits is for RHPT"),
        ("pca", {"n_seeds": 1}, "n_seeds must be"),
        ("rhpt", {"n_bits": [64, 0]}, "n_bits must be"),
        ("rhpt", {"n_bits": []}, "n_bits must hold"),
    ],
)
def test_bad_options_are_refused(representation, options, message):
    with pytest.raises(ValueError, match=message):
        fit(representation=representation).seed_spread(**options)
