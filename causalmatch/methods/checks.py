"""What a design method gives back is checked, so that no summary describes what wasn't done."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalmatch.contracts import TARGET_ARMS, BoolArray, FloatArray, IntArray, Matches, Weighting
from causalmatch.data.blocks import read_only
from causalmatch.data.cohort import Cohort
from causalmatch.exceptions import PluginError, flag, warn
from causalmatch.methods.people import People
from causalmatch.methods.space import Space
from causalmatch.options import DesignOptions


def checked_weighting(given: object, cohort: Cohort, options: DesignOptions, method: str) -> Weighting:
    """Refuse what breaks the contract of `Weighting`, fill in its defaults, and scale each arm to the target."""
    subject, treatment = f"The method {method!r}", cohort.treatment
    if not isinstance(given, Weighting):
        raise PluginError(f"{subject} must return a cm.Weighting; got {given!r:.80}.")
    matches = given.matches
    if matches is not None:
        if not isinstance(matches, Matches) or len(matches.group) != len(treatment):
            raise PluginError(f"{subject} must take its matches from study.nearest or study.pair.")
        if not matches.focal.any():
            # The design says why, since the cause is in the user's constraints.
            return Weighting.from_matches(matches)
    weights = _amounts(given.weights, len(treatment), subject, "weights")
    for arm, name in enumerate(("controls", "treated")):
        if not weights[treatment == arm].any():
            raise PluginError(f"{subject} gave all the {name} a weight of zero.")

    in_estimand = np.isin(treatment, TARGET_ARMS[options.estimand])
    default = cohort.sample_weight if in_estimand.all() else weights * in_estimand
    target = default if given.target is None else given.target
    if (
        matches is not None
        and given.target is not None
        and not np.array_equal(np.asarray(target) > 0, matches.focal > 0)
    ):
        raise PluginError(f"{subject} gave a target other than the units that it matched. Leave target out.")
    target = _amounts(target, len(treatment), subject, "target weights") if matches is None else matches.focal
    if target[~in_estimand].any() or not target.any():
        raise PluginError(
            f"{subject} must give a target among the units of the {options.estimand.upper()}, and no others."
        )
    if matches is None:
        target = target / target[target > 0].mean()
    weights = weights * (target.sum() / np.bincount(treatment, weights))[treatment.astype(np.intp)]
    # An arm that is its own target needs no correction, which rounding would hide.
    weights = np.where(np.isclose(weights, target, rtol=1e-12, atol=0), target, weights)
    if matches is not None:
        if not np.allclose(weights, matches.focal + matches.usage, rtol=1e-6):
            raise PluginError(
                f"{subject} gave weights that its matches don't add up to. Match each unit to the other arm, "
                "and return cm.Weighting.from_matches(matches)."
            )
        weights = matches.focal + matches.usage
    sets = None if given.sets is None else _numbered_sets(given.sets, weights > 0, treatment, subject)
    if (
        sets is not None
        and matches is not None
        and not np.allclose(matches.average(sets * 1.0)[target > 0], sets[target > 0], rtol=1e-12)
    ):
        raise PluginError(f"{subject} must put each unit in one set with its matches.")
    return replace(given, weights=read_only(weights), target=read_only(target), sets=sets)


def refuse_ignored_options(consulted: set[str], options: DesignOptions, method: str) -> None:
    """Refuse the options that the user gave and the method never read."""
    given = {
        "sample_weight": options.sample_weight is not None,
        "exact": options.exact is not None,
        "trim": options.trim is not None,
        "caliper": bool(options.caliper),
        "max_distance": options.max_distance is not None,
        "n_neighbors": options.n_neighbors is not None,
        "replace": not options.replace,
    }
    for name in (name for name in given if given[name] and name not in consulted):
        option = flag(name, False) if name == "replace" else f"{name}="
        raise ValueError(
            f"The method {method!r} makes no use of {option}. Leave that out, or choose another method."
        )
    if "representation" not in consulted and not (
        isinstance(options.representation, str) and options.representation in ("auto", "rhpt")
    ):
        warn(f"The method {method!r} measures no distances, so representation= has no effect.")


def check_constraints(
    weighting: Weighting, cohort: Cohort, options: DesignOptions, space: Space | None, method: str
) -> None:
    """Refuse pairs that break the user's constraints. `space` holds the calipers, if there are any."""
    matches, strata = weighting.matches, cohort.constraints.strata
    if matches is None:
        signed = np.where(cohort.treatment, 1, -1) * weighting.weights / weighting.target.sum()
        if np.abs(np.bincount(strata, signed)).max() > 0.01:
            warn(f"The method {method!r} gave the exact strata unequal shares of the two arms.")
        return
    if options.replace and not strata.any() and space is None:
        return
    # The rows of a group have the same constraints, so any one of them stands for it.
    row_of = np.empty(matches.weights.shape[0], np.int64)
    row_of[matches.group] = np.arange(len(strata))
    units, donors = (row_of[groups] for groups in matches.weights.nonzero())
    broken = {
        "exact=": np.any(strata[units] != strata[donors]),
        flag("replace", False): not options.replace
        and np.any((matches.weights > 0).T @ np.bincount(matches.group) > 1),
    }
    if space is not None:
        values = space.constraints.caliper_values
        broken["caliper="] = np.any(np.abs(values[units] - values[donors]) > space.rules.widths)
    for option in (option for option in broken if broken[option]):
        raise PluginError(f"The method {method!r} gave pairs that {option} forbids.")


def check_people(weighting: Weighting, cohort: Cohort, options: DesignOptions, method: str) -> None:
    """Refuse pairs within one person and, without replacement, a person who is a match twice."""
    matches, people = weighting.matches, People.of(cohort.unit, cohort.treatment)
    if matches is None or people is None:
        return
    n_rows = len(people.person)
    members = sparse.csr_array((np.ones(n_rows), (matches.group, people.person)))
    fault = None
    switchers = members[:, np.flatnonzero(people.counts.all(axis=1))]
    if (switchers * (matches.weights @ switchers)).sum() > 0:
        fault = "matched a person to themselves"
    elif not options.replace and (((matches.weights > 0).T @ np.bincount(matches.group)) @ members).max() > 1:
        fault = f"used one person as a match twice, despite {flag('replace', False)}"
    if fault:
        raise PluginError(
            f"The method {method!r} {fault}, so it doesn't work with unit=. Choose a method that does, such as "
            '"balanced" or "nearest", or keep one row for each person.'
        )


def _amounts(values: Any, n_rows: int, subject: str, what: str) -> FloatArray:
    """A copy in float64, with a largest value of at most 1 so that no sum overflows."""
    values = _by_position(values, subject)
    try:
        amounts = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    except (TypeError, ValueError):
        raise PluginError(f"{subject} must give numbers as {what}; got {values!r:.80}.") from None
    if amounts.shape != (n_rows,):
        raise PluginError(
            f"{subject} must give {what} for each of the {n_rows:,} rows; got shape {amounts.shape}."
        )
    for fault, rows in (
        ("missing", np.isnan(amounts)),
        ("infinite", np.isinf(amounts)),
        ("negative", amounts < 0),
    ):
        if rows.any():
            raise PluginError(f"{subject} gave {fault} {what} to {rows.sum():,} of the {n_rows:,} rows.")
    return amounts / (amounts.max() or 1.0)


def _numbered_sets(labels: Any, used: BoolArray, treatment: BoolArray, subject: str) -> IntArray:
    if np.shape(labels) != used.shape:
        raise PluginError(
            f"{subject} must give a set for each of the {len(used):,} rows; got shape {np.shape(labels)}."
        )
    sets = np.full(len(used), -1)
    given = np.asarray(_by_position(labels, subject))[used]
    # A negative number is how methods commonly say "no set".
    sets[used] = pd.factorize(
        np.where(given < 0, np.nan, given) if given.dtype.kind in "if" else given, sort=True
    )[0]
    if (sets[used] < 0).any() or set(sets[used & treatment]) != set(sets[used & ~treatment]):
        raise PluginError(
            f"{subject} must put each row that has weight in a set, and rows of both arms in each set."
        )
    return read_only(sets)


def _by_position(values: Any, subject: str) -> Any:
    """A method sees rows by position, so a Series that was sorted or grouped is put back by its index."""
    if not isinstance(values, pd.Series):
        return values
    if not np.array_equal(np.sort(values.index), np.arange(len(values))):
        raise PluginError(f"{subject} gave a Series whose index isn't the rows' positions. Give an array.")
    return values.sort_index()
