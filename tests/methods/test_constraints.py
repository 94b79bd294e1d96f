"""Small designs whose right answer can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest

import causalmatch as cm

pytestmark = pytest.mark.filterwarnings("ignore::causalmatch.exceptions.CausalMatchWarning")

GREEDY, OPTIMAL = {"replace": False}, {"replace": False, "method": "optimal"}
every_method = pytest.mark.parametrize("method", [{}, GREEDY, OPTIMAL], ids=["replace", "greedy", "optimal"])


def design_for(columns, **options):
    defaults = {"representation": cm.Euclidean(scale=None), "estimand": "att"}
    return cm.Design.from_formula("t ~ x", pd.DataFrame(columns), **defaults | options)


def pairs_of(design):
    return design.pairs()[["unit", "match"]].to_numpy().tolist()


def words_of(summary):
    return " ".join(str(summary).split())


@every_method
def test_a_caliper_applies_during_the_search(method):
    columns = {"t": [1, 0, 0], "age": [40, 41, 43], "x": [0, 5, 1]}
    assert pairs_of(design_for(columns, **method)) == [[0, 2]]
    assert pairs_of(design_for(columns, caliper={"age": 1}, caliper_units="raw", **method)) == [[0, 1]]


@every_method
@pytest.mark.parametrize(
    ("limit", "reason"),
    [({"caliper": {"x": 2}, "caliper_units": "raw"}, "the caliper"), ({"max_distance": 2}, "max_distance")],
)
def test_a_lost_unit_changes_whom_the_effect_describes(method, limit, reason):
    with pytest.warns(cm.CausalMatchWarning, match=f"1 of 2 treated units remain.*within {reason}"):
        design = design_for({"t": [1, 1, 0, 0], "x": [0, 100, 0, 1]}, **limit, **method)
    result = design.estimate(np.array([5.0, 50, 2, 9]), estimator="difference")
    assert result.params["ATT"] == 3
    assert "the matched treated only" in words_of(result.summary())


@every_method
def test_an_exact_stratum_beats_a_nearer_control(method):
    design = design_for({"t": [1, 0, 0], "letter": list("ABA"), "x": [0, 0, 9]}, exact=["letter"], **method)
    assert pairs_of(design) == [[0, 2]]


@every_method
def test_a_lone_control_takes_the_whole_weight(method):
    columns = {"t": [1, 0, 0, 0], "letter": list("AABB"), "x": [0, 3, 0, 1]}
    design = design_for(columns, exact=["letter"], n_neighbors=2, **method)
    assert design.pairs().to_numpy().tolist() == [[0, 1, 3, 1]]
    assert "1 of the matched units got fewer than 2 matches" in words_of(design.summary())


@every_method
def test_a_hospital_without_controls_is_lost_with_the_reason(method):
    columns = {"t": [1, 1, 1, 0, 0], "hospital": list("AABBB"), "x": [0, 1, 2, 3, 5]}
    design = design_for(columns, exact=["hospital"], **method)
    assert design.weights.tolist() == [0, 0, 1, 1, 0]
    assert "2 of 3 treated units, with no counterpart in their exact stratum" in words_of(design.summary())


@pytest.mark.parametrize(("method", "total"), [(GREEDY, 0.85), (OPTIMAL, 0.75)])
def test_total_distance(method, total):
    design = design_for({"t": [1, 1, 0, 0], "x": [0.1, 0.5, 0.45, 0.9]}, **method)
    assert design.pairs()["distance"].sum() == pytest.approx(total)


@pytest.mark.parametrize("method", [GREEDY, OPTIMAL])
def test_too_few_controls_leave_the_estimand_and_count_the_rest(method):
    with pytest.warns(cm.CausalMatchWarning, match="1 of 3 treated units.*were all taken"):
        design = design_for({"t": [1, 1, 1, 0, 0], "x": [0, 4, 9, 5, 8]}, n_neighbors=2, **method)
    assert design.estimand == "att"
    assert pairs_of(design) == [[1, 3], [2, 4]]


@every_method
def test_a_gap_of_exactly_one_caliper_is_allowed(method):
    columns = {"t": [1, 0, 0], "x": [0.1, 0.4, 9]}
    assert pairs_of(design_for(columns, caliper={"x": 0.3}, caliper_units="raw", **method)) == [[0, 1]]
    assert pairs_of(design_for(columns, max_distance=0.3, **method)) == [[0, 1]]


@every_method
def test_no_match_at_all_is_an_error(method):
    with pytest.raises(cm.DataError, match="No unit could be matched"):
        design_for({"t": [1, 1, 0, 0], "site": list("AABB"), "x": [0, 2, 1, 3]}, exact=["site"], **method)


@pytest.mark.parametrize("method", [GREEDY, OPTIMAL])
def test_the_seed_and_not_the_position_chooses_among_equal_controls(method):
    columns = {"t": [1, 0, 0, 0, 0], "x": [0, 1, 1, -1, 7]}
    assert {pairs_of(design_for(columns, rng=seed, **method))[0][1] for seed in range(24)} == {1, 2, 3}


def test_optimal_matching_refuses_a_large_problem_before_encoding():
    class Unused:
        metric = "euclidean"

        def fit(self, exog, treatment, *, rng):
            pytest.fail("The representation was fitted.")

        transform = fit

    rows = np.arange(20_000)
    with pytest.raises(cm.TooLargeError, match="50,000,000"):
        design_for({"t": rows % 2, "x": rows}, representation=Unused(), **OPTIMAL)
