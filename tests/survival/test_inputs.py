"""What a survival outcome takes, and what it refuses."""

import numpy as np
import pandas as pd
import pytest

import causalmatch as cm


def plain(design, *arguments):
    return design.estimate(cm.Survival(*arguments), estimator="difference")


def test_names_values_and_durations_give_one_result(cohort, design):
    time, event, expected = (
        cohort["months"],
        cohort["died"],
        plain(design, "months", "died", 8).effect_measures(),
    )
    for arguments in (
        (time.to_numpy(np.float32), list(event == 1), np.int64(8)),
        (time[::-1], event.astype("boolean"), 8.0),
        (pd.to_timedelta(time, "D"), event.astype("category"), pd.Timedelta(hours=8 * 24)),
    ):
        pd.testing.assert_frame_equal(plain(design, *arguments).effect_measures(), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda time, event: (time - 2, event, 8), "'months' is negative in"),
        (
            lambda time, event: (time, event + 1, 8),
            r"1 and 2 is the event isn't guessed.*data\['died'\] == 2",
        ),
        (lambda time, event: (time, event * (1 + (time > 5)), 8), "holds 0, 1, 2.*Competing risks"),
        (lambda time, event: (time, event.map({0: "No", 1: "Yes"}), 8), "Say which value is the event"),
        (lambda time, event: (event, time, 1), "The time comes first"),
        (lambda time, event: (time, time, 8), "both 'months'"),
        (lambda time, event: (time, 0 * event, 8), "No row has the event 'died'"),
        (lambda time, event: (time, event, 1000), "beyond follow-up: 'months' ends at"),
        (lambda time, event: (time, event), "needs a horizon"),
        (lambda time, event: (time, event, 0), "above 0"),
        (lambda time, event: (time, event, np.nan), "above 0"),
        (lambda time, event: (time, event, "8"), "must be a number"),
        (lambda time, event: (pd.to_datetime(time, unit="D"), event, 8), "holds dates"),
        (lambda time, event: (pd.to_timedelta(time, "D"), event, 8), "needs a unit too"),
        (lambda time, event: (time, event, pd.Timedelta(days=8)), "holds plain numbers"),
        (lambda time, event: (time.replace(1, np.inf), event, 8), "Infinite values in 'months'"),
        (lambda time, event: (time.replace(1, np.nan), event, 8), "'months'.*missing_endog"),
        (lambda time, event: (["months", "died"], event, 8), "time must be one column"),
        (lambda time, event: ("month", event, 8), "Did you mean 'months'"),
    ],
)
def test_bad_input_is_refused(cohort, design, change, message):
    with pytest.raises(ValueError, match=message):
        plain(design, *change(cohort["months"], cohort["died"]))


def test_each_arm_must_be_followed_to_the_horizon(cohort, design):
    time = cohort["months"].where(cohort["treat"] == 0, cohort["months"].clip(upper=5))
    with pytest.raises(cm.DataError, match=r"beyond the follow-up of the treated.*ends at 5"):
        plain(design, time, "died", 8)
    # Where all of an arm have had the event, its survival is known from then on.
    assert (
        plain(design, time, cohort["died"] | cohort["treat"], 8).survival_curves(8)["survival"].iloc[1] == 0
    )


def test_thin_follow_up_is_warned_of(cohort, design, ridge):
    horizon = cohort.groupby("treat")["months"].max().min()
    with pytest.warns(cm.CausalMatchWarning, match="are followed to the horizon"):
        results = plain(design, "months", "died", horizon)
    assert "Choose an earlier horizon" in " ".join(results.summary().notes)
    end = np.where(cohort["x"] > 0, np.linspace(1, 4, len(cohort)), 50)
    outcome = cm.Survival(np.minimum(cohort["full"], end), cohort["full"] <= end, 8)
    with pytest.warns(cm.CausalMatchWarning, match="from the model of the hazard alone"):
        design.estimate(outcome, estimator=ridge)


@pytest.mark.parametrize("column", ["months", "died"])
def test_neither_column_may_be_a_covariate(cohort, outcome, column):
    with pytest.raises(cm.DataError, match=f"'{column}' is the outcome"):
        cm.Design.from_formula(f"treat ~ x + {column}", cohort, method="ipw").estimate(outcome)


def test_what_has_no_meaning_is_refused(results):
    for name in ("ite", "resid"):
        with pytest.raises(AttributeError, match="own time isn't known"):
            getattr(results, name)
    for times in (9, [-1], []):
        with pytest.raises(ValueError, match="from 0 to the horizon, 8"):
            results.survival_curves(times)
    with pytest.raises(ValueError, match="alpha must be"):
        results.survival_curves(alpha=5)
    with pytest.raises(ValueError, match="no curves for the subgroup 'F'"):
        results.plot(subgroup="F")
    with pytest.raises(ValueError, match="censored time can't be set against"):
        results.sensitivity(method="rosenbaum")


@pytest.mark.parametrize("named", [False, True])
def test_the_event_cannot_make_subgroups(design, outcome, named):
    with pytest.raises(cm.DataError, match="'died' is the outcome"):
        design.estimate({"death": outcome} if named else outcome, estimator="difference", by="died")


def test_a_list_of_outcomes_is_asked_for_names(design, outcome):
    with pytest.raises(cm.DataError, match="Give them as a dict"):
        design.estimate([outcome, "z"])


def test_curves_take_a_duration_only_where_the_times_have_a_unit(cohort, design):
    numbers = plain(design, "months", "died", 8)
    durations = plain(design, pd.to_timedelta(cohort["months"], "D"), "died", pd.Timedelta(days=8))
    pd.testing.assert_frame_equal(
        durations.survival_curves(pd.Timedelta(hours=72)), numbers.survival_curves(3)
    )
    with pytest.raises(ValueError, match="'months' holds plain numbers"):
        numbers.survival_curves([pd.Timedelta(days=3)])
