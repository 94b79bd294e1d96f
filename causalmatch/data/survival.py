"""A censored outcome: how users give it, its checks, and the steps that its time is cut into."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from causalmatch.contracts import BoolArray, FloatArray, IntArray
from causalmatch.data.frames import as_days, as_numbers, as_typed, holds_times, listed
from causalmatch.data.rows import Rows
from causalmatch.exceptions import DataError, entry, spelled

MOST_STEPS = 64
# Times that agree to this many places of the horizon are tied, so that a change of units parts none.
DECIMALS = 10


@dataclass(frozen=True, eq=False)
class Survival:
    """A time to an event, which some rows left the study without showing. Pass it as the outcome.

    Parameters
    ----------
    time : column name, or (n,) numbers or durations
        From the start of treatment to the event, or to the end of the row's follow-up. Durations count in days.
    event : column name, or (n,) values
        1 or True if the event happened at `time`, and 0 or False if the row was censored then.
    horizon : number, or a duration if `time` holds durations
        The time up to which the arms are compared. It is part of the question, so it has no default.

    References
    ----------
    - Cox DR (1972). Regression models and life-tables. Journal of the Royal Statistical Society, Series B 34,
      187–220.
    - Hubbard AE, van der Laan MJ, Robins JM (2000). Nonparametric locally efficient estimation of the treatment
      specific survival distribution with right censored data and covariates in observational studies. In
      Statistical Models in Epidemiology, the Environment, and Clinical Trials, 135–177. Springer.
    - Kaplan EL, Meier P (1958). Nonparametric estimation from incomplete observations. Journal of the American
      Statistical Association 53, 457–481.
    - Robins JM, Rotnitzky A (1992). Recovery of information and adjustment for dependent censoring using surrogate
      markers. In AIDS Epidemiology: Methodological Issues, 297–331. Birkhäuser.
    - Westling T, Luedtke A, Gilbert PB, Carone M (2024). Inference for treatment-specific survival curves using
      machine learning. Journal of the American Statistical Association 119, 1541–1553.

    Examples
    --------
    >>> results = design.estimate(Survival("days", "died", horizon=30))
    >>> results.effect_measures()
    """

    time: Any
    event: Any
    horizon: Any = None

    def __post_init__(self) -> None:
        if self.horizon is not None and not 0 < _as_time(self.horizon, "horizon") < np.inf:
            raise ValueError(f"horizon must be a time above 0; got {self.horizon!r}.")

    def table(self, rows: Rows) -> pd.DataFrame:
        """The time and the event of the kept rows, as they were given."""
        columns = [rows.table(self.time, "time"), rows.table(self.event, "event")]
        for option, found in zip(("time", "event"), columns, strict=True):
            if found.shape[1] != 1:
                raise DataError(f"{option} must be one column; got {listed(found.columns)}.")
        table = pd.concat(columns, axis=1)
        if table.columns.has_duplicates:
            if columns[0].equals(columns[1]):
                raise DataError(f"time and event are both {table.columns[0]!r}. Give each its own column.")
            table.columns = ["time", "event"]
        return table


@dataclass(frozen=True, eq=False)
class FollowUp:
    """A survival outcome, read and checked.

    Attributes
    ----------
    time : (n,) floats, which may pass the horizon
    event : (n,) booleans
    absent : (n,) booleans
        Marks the rows that miss their time or their event. They have the time 0, and are never at risk.
    names : those of the two columns
    in_days : whether the times came as durations
    """

    time: FloatArray
    event: BoolArray
    absent: BoolArray
    horizon: float
    names: tuple[str, str]
    in_days: bool = False

    @classmethod
    def read(cls, table: pd.DataFrame, horizon: Any) -> Self:
        """From `Survival.table`."""
        absent = table.isna().any(axis=1).to_numpy()
        (name, times), (event_name, events) = table[~absent].items()
        time, event = _read_times(times), _read_events(events)
        if horizon is None:
            raise ValueError(
                f"A survival outcome needs a horizon: the time up to which the arms are compared. Choose it from "
                f"your question, and pass horizon=. A tenth of the rows are followed to {np.quantile(time, 0.9):.4g} "
                f"in {name!r}, and the last to {time.max():.4g}."
            )
        if holds_times(times) != _is_duration(horizon):
            duration = spelled("pd.Timedelta(days=30)", r='as.difftime(30, units = "days")')
            raise DataError(
                f"{name!r} holds durations, so the horizon needs a unit too, such as {duration}."
                if holds_times(times)
                else f"The horizon is a duration, and {name!r} holds plain numbers. Give it as a number of their units."
            )
        end = _as_time(horizon, "horizon")
        _, first, tied = np.unique((time / end).round(DECIMALS), return_index=True, return_inverse=True)
        time = time[first][tied]
        time[(time / end).round(DECIMALS) == 1] = end
        names = str(name), str(event_name)
        read = cls(np.zeros(len(absent)), np.zeros_like(absent), absent, end, names, holds_times(times))
        read.time[~absent], read.event[~absent] = time, event
        if end > time.max():
            raise DataError(
                f"The horizon {end:g} is beyond follow-up: {name!r} ends at {time.max():g}. Choose an earlier "
                "horizon, in the same unit of time."
            )
        if not read.failed.any():
            raise DataError(
                f"No row has the event {event_name!r} by the horizon {end:g}, so there is nothing to compare. "
                "Check its coding, or choose a later horizon."
            )
        return read

    def read_times(self, times: Any) -> FloatArray:
        """The one or more times at which a user asks for the curves."""
        times = times if np.ndim(times) else [times]
        if not self.in_days and any(map(_is_duration, times)):
            raise ValueError(
                f"times holds a duration, and {self.names[0]!r} holds plain numbers. Give numbers of their units."
            )
        asked = np.array([_as_time(time, "times") for time in times])
        asked[np.isclose(asked, self.horizon, rtol=1e-10, atol=0)] = self.horizon
        if not (len(asked) and np.all((asked >= 0) & (asked <= self.horizon))):
            raise ValueError(
                f"times must lie from 0 to the horizon, {self.horizon:g}; got {listed(asked) or 'none'}. "
                "For later ones, fit with a later horizon."
            )
        return asked

    def __getitem__(self, rows: BoolArray) -> Self:
        return replace(self, time=self.time[rows], event=self.event[rows], absent=self.absent[rows])

    @cached_property
    def failed(self) -> BoolArray:
        """Whether the event came by the horizon."""
        return self.event & (self.time <= self.horizon)

    @cached_property
    def censored(self) -> BoolArray:
        """Whether follow-up ended before the horizon, without the event."""
        return ~(self.event | self.absent) & (self.time < self.horizon)

    @cached_property
    def restricted(self) -> FloatArray:
        """The times, cut off at the horizon."""
        return np.minimum(self.time, self.horizon)

    def effective_size(self, weights: FloatArray, time: float) -> float:
        """Kish's effective number of the rows of which it is known whether they had the event by `time`."""
        known = weights[(self.event | (self.time >= time)) & ~self.absent]
        return float(known.sum() ** 2 / np.square(known).sum())

    def require_horizon(self, rows: BoolArray, name: str) -> None:
        """Refuse a horizon at which the survival of some `rows` is unknown."""
        last, rows = self.time[rows].max(), rows & ~self.absent
        if last < self.horizon and (self.censored[rows].any() or not rows.any()):
            raise DataError(
                f"The horizon {self.horizon:g} is beyond the follow-up of {name}: among those with weight, "
                f"{self.names[0]!r} ends at {last:g}. Choose an earlier horizon."
            )

    def step_ends(self) -> FloatArray:
        """The event times or, of too many, some that share out events and exits evenly, and then the horizon."""
        events = np.sort(self.time[self.failed])
        if len(ends := np.union1d(events, self.horizon)) <= MOST_STEPS:
            return ends
        shares = np.arange(1, MOST_STEPS // 2) / (MOST_STEPS // 2)
        exits = np.sort(self.time[self.failed | self.censored])
        # The error of a step grows with the share of those at risk who leave in it, so that is kept even.
        n_rows = int(np.sum(~self.absent))
        left = n_rows * (max(n_rows - len(exits), 1) / n_rows) ** shares
        chosen = np.append(
            np.quantile(events, shares, method="inverted_cdf"), exits[(n_rows - left).astype(int)]
        )
        return np.union1d(events[np.searchsorted(events, chosen).clip(max=len(events) - 1)], self.horizon)


@dataclass(frozen=True, eq=False)
class LifeTable:
    """Follow-up in whole steps. Step `k` runs from just after `ends[k - 1]` to `ends[k]`.

    A row that is censored within a step counts for all of it if it outlasted most of the step's events, and otherwise
    for none. Where each event time ends a step, that changes nothing.

    Attributes
    ----------
    ends, centres : (steps,) floats
        When each step ends, and the mean time of its events.
    length : (n,) ints
        For how many steps a row is at risk. Any event is in the last of them.
    failed, absent : (n,) booleans
    delay : (n,) floats
        How long after its step's centre a row had the event, and 0 without one.
    """

    ends: FloatArray
    centres: FloatArray
    length: IntArray
    failed: BoolArray
    absent: BoolArray
    delay: FloatArray

    @classmethod
    def of(cls, follow_up: FollowUp, ends: FloatArray) -> Self:
        """Cut follow-up at `ends`, the last of which is the horizon."""
        time, failed, absent = follow_up.restricted, follow_up.failed, follow_up.absent
        step, events = np.searchsorted(ends, time), np.sort(time[failed])
        counts = np.bincount(step[failed], minlength=len(ends))
        totals = np.bincount(np.searchsorted(ends, events), events, len(ends))
        centres = np.where(counts > 0, totals / counts.clip(1), ends)
        outlasted = np.searchsorted(events, time, "right") - (np.cumsum(counts) - counts)[step]
        whole = failed | (time == ends[step]) | (2 * outlasted > counts[step])
        return cls(ends, centres, (step + whole) * ~absent, failed, absent, failed * (time - centres[step]))

    @cached_property
    def censored(self) -> BoolArray:
        """Whether a row leaves, without the event, before the last step."""
        return ~(self.failed | self.absent) & (self.length < len(self.ends))


def _as_time(value: Any, option: str) -> float:
    """A number as it is, or a duration in days."""
    if _is_duration(value):
        return float(pd.Timedelta(value) / pd.Timedelta(days=1))
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError(f"{option} must be a number, or a duration; got {value!r:.80}.")
    return float(as_typed(np.array([value], float))[0])


def _is_duration(value: Any) -> bool:
    return isinstance(value, timedelta | np.timedelta64)


def _read_times(column: pd.Series) -> FloatArray:
    if holds_times(column) and column.dtype.kind != "m" and infer_dtype(column) != "timedelta":
        raise DataError(
            f"{column.name!r} holds dates, and a survival time counts from each row's own start. "
            "Subtract the date on which follow-up began."
        )
    time = as_typed(as_numbers(as_days(column), "A survival time is a number of at least 0, or a duration."))
    if count := int(np.sum(time < 0)):
        raise DataError(
            f"The time {column.name!r} is negative in {count:,} of the rows, down to {time.min():g}. It counts from "
            "the start of follow-up, so correct those rows, or mark them as missing."
        )
    return time


def _read_events(column: pd.Series) -> BoolArray:
    def recipe(value: str) -> str:
        return spelled(f"{entry('data', column.name)} == {value}", r=f"Surv(time, {column.name} == {value})")

    codes = as_numbers(column, f"Say which value is the event: {recipe('...')}.")
    if np.isin(codes, (0, 1)).all():
        return np.asarray(codes == 1)
    found = np.unique(codes)
    if np.isin(found, (1, 2)).all():
        cure = f"Which of 1 and 2 is the event isn't guessed. If it is 2, pass {recipe('2')}."
    elif len(found) > 10 or (found % 1).any():
        cure = "The time comes first, and then the event."
    else:
        cure = (
            f"Say which codes are the event, as in {recipe('1')}. Competing risks aren't estimated: to count "
            "another event as censoring is to ask what would happen if no one could have it."
        )
    shown = listed((int(code) if code % 1 == 0 else code for code in found[:6]), 5).replace(
        " and 1 more", ", ..."
    )
    raise DataError(
        f"The event {column.name!r} must be 1 for the event and 0 for censoring, but holds {shown}. {cure}"
    )
