"""What holds for every design, checked against the full matrix of distances on any mix of options."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, milp
from scipy.spatial.distance import cdist

import causalmatch as cm

pytestmark = pytest.mark.filterwarnings("ignore::causalmatch.exceptions.CausalMatchWarning")

FORMULA, COVARIATES, TIE = "t ~ a + b + c", ["a", "b", "c"], 1e-7
REPRESENTATIONS = [
    cm.RHPT(n_bits=64),
    cm.Euclidean(),
    cm.Mahalanobis(),
    cm.Propensity(),
    cm.PCA(n_components=2),
    cm.LPP(n_components=2),
    cm.JL(n_components=5),
]
METHODS = [
    *({"estimand": estimand} for estimand in ("ate", "att", "atc")),
    *(
        {"estimand": estimand, "replace": False, "method": method}
        for estimand in ("att", "atc")
        for method in ("nearest", "optimal")
    ),
]


@st.composite
def studies(draw):
    """A frame with shuffled text labels, and options under which some unit can be matched."""
    rng, n = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from([40, 70]))
    values = rng.integers(0, 3, (n, 3)) if draw(st.booleans()) else rng.normal(size=(n, 3))
    data = pd.DataFrame(values, [f"r{i}" for i in rng.permutation(n)], COVARIATES, dtype=float).assign(
        t=rng.permutation(n) < n * draw(st.sampled_from([0.3, 0.5])),
        site=rng.choice(list("xyz"), n, p=[0.6, 0.3, 0.1]),
        age=rng.integers(30, 40, n),
        survey=rng.uniform(0.5, 3, n),
        y=rng.normal(size=n),
    )
    twins = [data["t"].idxmax(), data["t"].idxmin()]
    data.loc[twins, [*COVARIATES, "site", "age"]] = [1, 1, 1, "x", 35]
    options = draw(st.sampled_from(METHODS)) | {
        "representation": draw(st.sampled_from(REPRESENTATIONS)),
        "n_neighbors": draw(st.integers(1, 3)),
        "exact": draw(st.sampled_from([None, ["site"]])),
        "caliper": draw(
            st.sampled_from([None, {"age": 1}, {"propensity": 0.6}, {"propensity": 1, "age": 2}])
        ),
        "caliper_units": draw(st.sampled_from(["sd", "raw"])),
        "sample_weight": draw(st.sampled_from([None, "survey"])),
    }
    if draw(st.booleans()):
        options["max_distance"] = 14 if options["representation"].metric == "hamming" else 0.93
    return data, options


def allowed_distances(design, data, options):
    """The distance from each unit of the estimand to each row, and infinity where the pair is forbidden."""
    codes, t = design.representation.transform(data[COVARIATES].to_numpy()), data["t"].to_numpy()
    codes = np.asarray(codes, float).reshape(len(data), -1)
    distances = cdist(codes, codes, "cityblock" if design.representation.metric == "hamming" else "euclidean")
    allowed = (t[:, None] != t) & (distances <= options.get("max_distance", np.inf))
    allowed &= {"att": t, "atc": ~t, "ate": t | ~t}[options["estimand"]][:, None]
    for name in options["exact"] or ():
        allowed &= data[name].to_numpy()[:, None] == data[name].to_numpy()
    for name, width in (options["caliper"] or {}).items():
        if name == "propensity":
            values = sm.Logit(t, sm.add_constant(data[COVARIATES].to_numpy())).fit(disp=0).fittedvalues
        else:
            values = data[name].to_numpy()
        scale = values.std(ddof=1) if options["caliper_units"] == "sd" else 1
        allowed &= abs(values[:, None] - values) <= width * scale
    return np.where(allowed, distances, np.inf)


def assert_invariants(design, data, options):
    pairs, k, t = design.pairs(), options["n_neighbors"], data["t"].to_numpy()
    unit, match = (data.index.get_indexer(pairs[column]) for column in ("unit", "match"))
    distances, replace = allowed_distances(design, data, options), options.get("replace", True)
    survey = data["survey"].to_numpy() if options["sample_weight"] else np.ones(len(data))
    linked = np.zeros(distances.shape, bool)
    linked[unit, match] = True

    assert linked.sum() == len(pairs)
    np.testing.assert_allclose(pairs["distance"], distances[unit, match], atol=TIE)
    if replace:
        kth = np.sort(distances, axis=1)[:, k - 1, None]
        np.testing.assert_array_equal(linked, (distances < np.inf) & (distances <= kth + TIE))
    else:
        assert_disjoint_and_maximal(linked, distances, k)
    if options.get("method") == "optimal":
        assert_optimal(linked, distances, k)

    shares = survey[match] if replace else np.ones(len(match))
    np.testing.assert_allclose(pairs["weight"], shares / np.bincount(unit, shares)[unit])
    flow = survey[unit] * pairs["weight"].to_numpy()
    weights = np.bincount(unit, flow, len(data)) + np.bincount(match, flow, len(data))
    for arm in t, ~t:
        weights[arm] /= weights[arm & (weights > 0)].mean()
    pd.testing.assert_series_equal(design.weights, pd.Series(weights, data.index), check_names=False)

    matched = design.matched_data()
    pd.testing.assert_frame_equal(matched[data.columns], data[weights > 0])
    np.testing.assert_allclose(matched["weights"], weights[weights > 0])
    assert ("subclass" in matched) != replace
    if not replace:
        np.testing.assert_array_equal(matched["subclass"][pairs["unit"]], matched["subclass"][pairs["match"]])
        assert matched["subclass"].nunique() == pairs["unit"].nunique()

    regression = sm.WLS(matched["y"], sm.add_constant(matched["t"] * 1.0), matched["weights"]).fit()
    effect = design.estimate(data["y"], estimator="difference").params.item()
    assert effect == pytest.approx(regression.params["t"], abs=1e-10)


def assert_disjoint_and_maximal(linked, distances, k):
    """No donor is used twice, and no unit passed over a nearer unused donor or lacks one that it could have."""
    assert linked.sum(axis=0).max() == 1
    assert linked.sum(axis=1).max() <= k
    nearest_unused = np.where(linked.any(axis=0), np.inf, distances).min(axis=1)
    assert (np.where(linked, distances, 0).max(axis=1) <= nearest_unused + TIE).all()
    assert np.isinf(nearest_unused[linked.sum(axis=1) < k]).all()


def assert_optimal(linked, distances, k):
    """A linear programme finds no more matches in any round, and no smaller total with as many."""
    unit, match = np.nonzero(distances < np.inf)
    rows, counts = np.arange(len(linked))[:, None], linked.sum(axis=1)
    for rounds in range(1, k + 1):
        limits = [LinearConstraint(unit == rows, ub=rounds), LinearConstraint(match == rows, ub=1)]
        most = -milp(-np.ones(len(unit)), constraints=limits).fun
        assert np.minimum(counts, rounds).sum() == round(most)
    limits = [LinearConstraint(unit == rows, counts, counts), LinearConstraint(match == rows, ub=1)]
    least = milp(distances[unit, match], constraints=limits).fun
    assert distances[linked].sum() == pytest.approx(least, abs=1e-6)


@settings(max_examples=150)
@given(studies())
def test_every_design_keeps_the_invariants(study):
    data, options = study
    assert_invariants(cm.Design.from_formula(FORMULA, data, **options), data, options)


@settings(max_examples=80)
@given(studies())
def test_row_order_units_and_threads_change_no_pair(study):
    data, options = study
    changed = data.sample(frac=1, random_state=0).assign(a=lambda frame: frame["a"] * 1000 + 7)
    first, second = (
        cm.Design.from_formula(FORMULA, frame, n_jobs=n_jobs, **options)
        .pairs()
        .sort_values(["unit", "match"], ignore_index=True)
        for frame, n_jobs in ((data, 1), (changed, 2))
    )
    pd.testing.assert_frame_equal(first, second, atol=TIE)
