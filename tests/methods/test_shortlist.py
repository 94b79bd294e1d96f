"""Balanced matching on shortlists. The limits are lowered, so that small studies take the path of large ones."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causalmatch as cm
from causalmatch.api.models import report_of
from causalmatch.exceptions import TooLargeError
from causalmatch.methods import space
from causalmatch.methods.pools import Rules
from causalmatch.rbridge.weightings import SavedMethod, weighting_record
from causalmatch.search import Neighbors, Window, hamming, hamming_distances, shortlist
from tests.api.test_extend import Fitted

pytestmark = pytest.mark.filterwarnings("ignore::causalmatch.exceptions.CausalMatchWarning")

LENGTH, CANDIDATES = 8, 6
COLUMNS = [f"x{number}" for number in range(40)]


@pytest.fixture(autouse=True, scope="module")
def low_limits():
    limits = {
        "FEWEST_PAIRS_TO_SHORTLIST": 2_000,
        "SHORTEST_SHORTLIST": LENGTH,
        "SHORTLISTED_PER_CANDIDATE": 1,
        "FEWEST_DONORS_PER_PLACE": 1,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in limits.items():
            patch.setattr(space, name, value)
        patch.setattr("causalmatch.methods.pools.GROUPS_AT_ONCE", 50)
        patch.setattr(shortlist, "NEIGHBORS_AT_ONCE", 300)
        patch.setattr(shortlist, "MEASURED_AT_ONCE", 200)
        yield


def study(n_rows=300, seed=0):
    """Rows so alike in distance that a shortlist misses some of the nearest. Two in five repeat another."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 40)), columns=COLUMNS)
    frame["site"], frame["age"] = rng.integers(2, size=n_rows), rng.integers(20, 30, n_rows)
    frame = frame.iloc[rng.integers(n_rows, size=n_rows)].reset_index(drop=True)
    frame = frame.assign(treat=rng.random(n_rows) < 0.3, person=rng.integers(n_rows // 2, size=n_rows))
    return frame.assign(survey=rng.uniform(0.2, 5, n_rows))


def design(data, *, method=None, estimand="att", **options):
    method = method or cm.Balanced(n_candidates=CANDIDATES)
    return cm.Design.from_formula(
        "treat ~ " + " + ".join(COLUMNS), data, estimand=estimand, method=method, **options
    )


def pairs(made):
    return made.pairs().set_index(["unit", "match"]).sort_index()


def is_shortlisted(made):
    return "shortlist" in made.method.describe()


def by_hand(codes, references, allowed, length):
    """The places and whole distances of one shortlist."""
    columns = shortlist.sketched_bytes(len(codes))
    differing = np.bitwise_count(codes ^ references).astype(int)
    keys = {at: (differing[at, columns].sum(), differing[at].sum()) for at in np.flatnonzero(allowed)}
    edge = sorted(keys.values())[:length][-1] if keys else None
    return {at: key[1] for at, key in keys.items() if key <= edge}


@given(
    seed=st.integers(0, 1000),
    n_bytes=st.sampled_from([9, 261, 1280]),
    density=st.sampled_from([0.0005, 0.5]),
    length=st.integers(1, 70),
    width=st.sampled_from([0, 1, 9]),
)
def test_a_shortlist_is_what_a_loop_finds(seed, n_bytes, density, length, width):
    rng = np.random.default_rng(seed)
    codes, places = (
        np.packbits(rng.random((72, 8 * n_bytes)) < density, axis=1),
        rng.integers(9, size=(72, 1)),
    )
    window = Window(places[:12], places[12:], np.array([width]))
    found = shortlist.ranked(
        shortlist.hamming_shortlist(codes[:12], codes[12:], length, window=window), n_bytes
    )
    for query in range(12):
        own = found.part(slice(query, query + 1))
        expected = by_hand(codes[query], codes[12:], np.abs(places[12:, 0] - places[query]) <= width, length)
        assert list(zip(own.distances, own.indices, strict=True)) == sorted(
            (d, i) for i, d in expected.items()
        )


def test_codes_that_share_a_sketch_are_parted_a_few_queries_at_a_time(monkeypatch):
    codes = np.random.default_rng(0).integers(256, size=(110, 1280), dtype=np.uint8)
    codes[:, shortlist.sketched_bytes(1280)] = 0
    search = shortlist.hamming_nearest

    def cramped(queries, *args, **options):
        if len(queries) > 3:
            raise TooLargeError("Too many ties.")
        return search(queries, *args, **options)

    monkeypatch.setattr(shortlist, "hamming_nearest", cramped)
    found = shortlist.ranked(shortlist.hamming_shortlist(codes[:10], codes[10:], 1), 1280)
    np.testing.assert_array_equal(
        found.distances[found.indptr[:-1]], hamming_distances(codes[:10], codes[10:]).min(axis=1)
    )
    assert found.counts.max() < 5


def test_ties_that_cannot_fit_are_refused_before_they_are_listed(monkeypatch):
    codes, cut, measured = np.zeros((1000, 1280), np.uint8), shortlist._cut, []
    for module in hamming, shortlist:
        monkeypatch.setattr(module, "FEW_NEIGHBORS", 2_000)
    monkeypatch.setattr("causalmatch.exceptions.free_bytes", lambda: 200_000)
    monkeypatch.setattr(shortlist, "_cut", lambda *args: measured.append(len(args[0])) or cut(*args))
    with pytest.raises(TooLargeError, match="ties included"):
        shortlist.hamming_shortlist(codes[:100], codes, 1)
    assert sum(measured) < 10
    # Here every part fits, and all together don't.
    with pytest.raises(TooLargeError, match="ties included"):
        shortlist.hamming_shortlist(codes[:100], codes, 300)


def test_tied_candidates_count_towards_the_memory_of_balancing(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(2, size=600), "day": rng.random(600), "treat": np.arange(600) % 2})
    monkeypatch.setattr("causalmatch.exceptions.free_bytes", lambda: 2_000_000)
    with pytest.raises(TooLargeError, match="Where many rows tie"):
        cm.Design.from_formula(
            "treat ~ x", data, method=cm.Balanced(n_candidates=1), caliper={"day": 1}, caliper_units="raw"
        )


@given(st.integers(256, 20_000))
def test_a_sketch_has_distinct_bytes_and_a_few_of_the_shifted_planes(n_bytes):
    columns = shortlist.sketched_bytes(n_bytes)
    assert (np.diff(columns, prepend=-1, append=n_bytes) > 0).all()
    assert 1 / 8 < np.mean(columns >= n_bytes / 2) <= 1 / 3


def test_a_shortlist_favours_few_rows_no_more_than_an_exact_search():
    """Shifted planes put short rows near everything, and a sketch with many of them exaggerates that."""
    rng = np.random.default_rng(0)
    exog = rng.normal(size=(2000, 256))
    codes = cm.RHPT().fit(exog, np.zeros(2000, bool), rng=rng).transform_packed(exog)
    exact = hamming.hamming_nearest(codes[:500], codes[500:], 16, n_jobs=1)
    listed = shortlist.ranked(shortlist.hamming_shortlist(codes[:500], codes[500:], 32, n_jobs=1), 1280)
    uses = (
        np.bincount(each.indices[each.indptr[:-1, None] + np.arange(16)].ravel()) for each in (listed, exact)
    )
    assert np.less(*(each @ each for each in uses))


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["i4", "i8", "f8"])), min_size=1, max_size=4))
def test_parts_are_stacked_as_numpy_joins_them(shapes):
    parts = [
        Neighbors(np.array([0, n]), np.arange(n), np.arange(2 * n, dtype=kind)[::2]) for n, kind in shapes
    ]
    whole = Neighbors.stack(iter(parts))
    for name in "counts", "indices", "distances":
        expected = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(getattr(whole, name), expected, strict=True)


def test_candidates_are_the_nearest_of_a_shortlist_of_distinct_rows():
    data = study()
    made, exact = design(data), design(data, method=cm.Balanced(n_candidates=CANDIDATES, shortlist=False))
    assert is_shortlisted(made)
    assert not is_shortlisted(exact)
    assert not pairs(made).index.equals(pairs(exact).index)
    codes, found = made.representation.transform_packed(data[COLUMNS].to_numpy()), pairs(made)["distance"]
    controls = np.flatnonzero(~data["treat"])
    distinct, group = np.unique(codes[controls], axis=0, return_inverse=True)
    for unit in np.flatnonzero(data["treat"]):
        listed = by_hand(codes[unit], distinct, np.ones(len(distinct)), LENGTH)
        rows = {row: listed[own] for row, own in zip(controls, group, strict=True) if own in listed}
        edge = sorted(rows.values())[CANDIDATES - 1]
        assert found[unit].to_dict() == {row: distance for row, distance in rows.items() if distance <= edge}
        twins = controls[(codes[controls] == codes[unit]).all(axis=1)]
        assert set(twins) <= set(found[unit].index)


OPTIONS = [
    {},
    {"estimand": "ate"},
    {"exact": "site", "sample_weight": "survey"},
    {"caliper": {"age": 3}, "caliper_units": "raw"},
    {"unit": "person"},
    {"max_distance": 3_150, "unit": "person", "exact": "site"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
@settings(max_examples=2)
@given(seed=st.integers(0, 1000), first=st.sampled_from([60, 220]))
def test_shards_row_order_and_threads_change_nothing(options, seed, first):
    data = study(seed=seed)
    start = design(data[:first], **options)
    assert is_shortlisted(start) == (first > 60)
    grown = start.extend(data[first : first + 1], "treat").extend(data[first + 1 :], "treat")
    shuffled = data.sample(frac=1, random_state=seed)
    whole = design(shuffled, representation=Fitted(start.representation), n_jobs=2, **options)
    assert is_shortlisted(grown)
    pd.testing.assert_frame_equal(pairs(grown), pairs(whole), atol=1e-7)


def test_repeated_rows_do_not_take_an_extension_past_the_limit():
    data = study(100)
    start = design(data)
    assert not is_shortlisted(start)
    assert not is_shortlisted(start.extend(data.set_axis(data.index + 100), "treat"))


def test_an_extension_shortlists_only_pairs_with_a_new_row(monkeypatch):
    exog, treatment = np.random.default_rng(0).normal(size=(204, 5)), np.arange(204) % 2
    start = cm.Design(exog[:200], treatment[:200], estimand="att", method=cm.Balanced(n_candidates=4))
    searched, nearest = [], Rules.nearest

    def counting(self, queries, references, window=None):
        searched.append(len(queries) * len(references) * self.shortlist)
        return nearest(self, queries, references, window)

    monkeypatch.setattr(Rules, "nearest", counting)
    start.extend(exog[200:], treatment[200:])
    assert sum(searched) == 102**2 - 100**2


def test_constraints_hold_and_no_unit_is_lost_to_the_shortlist(monkeypatch):
    data = study(600).drop_duplicates(COLUMNS)
    monkeypatch.setattr(space, "SHORTEST_SHORTLIST", 1)
    # So short a sketch misses the nearest row of many units.
    monkeypatch.setattr(shortlist, "sketched_bytes", lambda n_bytes: np.arange(8))
    make = partial(design, data, exact="site", caliper={"age": 4}, caliper_units="raw", unit="person")
    limit = make(method="nearest").pairs()["distance"].median()
    made, exact = (
        make(method=cm.Balanced(n_candidates=1, shortlist=each), max_distance=limit) for each in (True, False)
    )
    unlimited = make(method=cm.Balanced(n_candidates=1)).pairs().query("distance <= @limit")
    assert is_shortlisted(made)
    assert set(unlimited["unit"]) < set(made.pairs()["unit"]) == set(exact.pairs()["unit"])
    units, matches = (data.loc[made.pairs()[side]].reset_index() for side in ("unit", "match"))
    assert made.pairs()["distance"].max() <= limit
    assert (units["site"] == matches["site"]).all()
    assert (units["person"] != matches["person"]).all()
    assert (units["age"] - matches["age"]).abs().max() == 4


def test_nearest_matching_stays_exact():
    data = study().drop_duplicates(COLUMNS).reset_index(drop=True)
    made = design(data, method="nearest", n_neighbors=LENGTH)
    codes = made.representation.transform_packed(data[COLUMNS].to_numpy())
    distances = np.sort(hamming_distances(codes[data["treat"]], codes[~data["treat"]]))
    np.testing.assert_array_equal(made.pairs().groupby("unit")["distance"].max(), distances[:, LENGTH - 1])


def test_several_levels_are_shortlisted_in_any_row_order():
    data = study(450).assign(treat=np.tile(["a", "b", "c"], 150))
    made, turned = (design(rows, estimand="ate", reference="a") for rows in (data, data[::-1]))
    exact = design(
        data, estimand="ate", reference="a", method=cm.Balanced(n_candidates=CANDIDATES, shortlist=False)
    )
    pd.testing.assert_series_equal(made.weights, turned.weights.sort_index(), atol=1e-7)
    assert not np.allclose(made.weights, exact.weights, atol=1e-3)


def test_a_shortlist_is_reported_though_the_first_level_needed_none(tmp_path):
    data = study().assign(treat=np.repeat(["small", "large", "target"], [10, 220, 70]))
    made = design(data, reference="small", treated="target")
    assert not is_shortlisted(made)
    assert "on a shortlist" in made.summary().facts["Matching"]
    page = made.estimate(data["survey"], estimator="difference").report(tmp_path / "study.html")
    assert "among a shortlist" in page.read_text(encoding="utf-8")


def test_a_new_row_is_predicted_from_the_candidates_that_it_would_have():
    rng = np.random.default_rng(0)
    exog, treatment, endog = rng.normal(size=(200, 40)), np.arange(200) < 60, rng.normal(size=200)
    made = cm.Design(exog, treatment, estimand="att", method=cm.Balanced(n_candidates=CANDIDATES))
    results = made.estimate(endog, estimator="difference")
    predicted = results.predict_outcomes(exog[treatment])["control"]
    np.testing.assert_allclose(predicted, (endog - results.ite)[treatment])


def test_abadie_imbens_errors_use_shortlists_if_the_design_did_and_once_it_is_restored(monkeypatch):
    monkeypatch.setattr(space, "SHORTLISTED_PER_NEIGHBOR", 1)
    data = study()
    made, endog = design(data), data["x0"] + np.random.default_rng(0).normal(size=len(data))
    weighted, exact = report_of(made).weighted, design(data, method="nearest")
    saved = {"rows": np.arange(len(data)) + 1, "weighting": weighting_record(weighted)}
    restored, searched, nearest = design(data, method=SavedMethod(made.method, saved)), [], Rules.nearest
    monkeypatch.setattr(Rules, "nearest", lambda *args: searched.append(args[0].shortlist) or nearest(*args))
    live, again, _ = (each.estimate(endog, estimator="difference") for each in (made, restored, exact))
    assert searched == [True, True, False]
    assert is_shortlisted(restored)
    np.testing.assert_allclose([again.params, again.bse], [live.params, live.bse])
    # Rows that have no twin get other neighbours, which show about the same noise.
    monkeypatch.setattr(space, "SHORTLISTED_PER_NEIGHBOR", 100)
    assert 1e-9 < abs(made.estimate(endog, estimator="difference").bse.iloc[0] / live.bse.iloc[0] - 1) < 0.05


def test_the_setting_is_checked():
    with pytest.raises(ValueError, match="shortlist must be True or False"):
        cm.Balanced(shortlist=256)
