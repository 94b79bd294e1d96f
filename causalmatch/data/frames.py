"""Tables and vectors as pandas frames, and their columns as numbers or factors."""

from collections.abc import Hashable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_complex_dtype, is_list_like, is_numeric_dtype

from causalmatch.contracts import FloatArray
from causalmatch.exceptions import DataError, spelled

# Text with more levels than this is taken for an identifier, unless it is declared a factor.
MOST_LEVELS = 100
# A factor with more bare numbers than this among its labels is a measurement, and not a rating scale.
MOST_UNLABELLED = 5
# Beyond this, sums of squares overflow. Stata's code for a missing value lies there.
LARGEST = np.float64(1e150)

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_NUMBER_AS_TEXT = r"\s*[<>(]?[-+−]?[$€£]?\s?[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[%$€£)]?\s*"
_BLANK_AS_TEXT = ("", "-", ".", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing", "unknown")


def is_labelled(value: object) -> bool:
    """Whether the rows carry labels of their own."""
    return isinstance(value, pd.DataFrame | pd.Series)


def is_table(value: object) -> bool:
    """Whether the columns carry names of their own."""
    arrow = _library(value) == "pyarrow" and hasattr(value, "column_names")
    return is_labelled(value) or arrow or _library(value) == "polars" or isinstance(value, Mapping)


def is_lazy(value: object) -> bool:
    """Whether it is a collection that holds no values until it is computed."""
    return hasattr(type(value), "compute")


def refuse_lazy(value: object, name: str) -> None:
    """Refuse a lazy collection that would otherwise be computed into memory unasked."""
    if is_lazy(value):
        raise DataError(
            f"{name} is a Dask collection. Call .compute() on it to work in memory. To leave it on a cluster, "
            "build a Design or Matching on it, with client=dask.distributed.Client(...)."
        )


def as_frame(value: Any, name: str) -> pd.DataFrame:
    """A frame that shares nothing writable with `value`. Columns with no name are called after `name`."""
    refuse_lazy(value, name)
    if _library(value) == "polars":
        value = _from_polars(value, name)
    if _library(value) == "pyarrow":
        value = _from_arrow(value)
    if isinstance(value, pd.Categorical | pd.Index | pd.api.extensions.ExtensionArray):
        value = pd.Series(value)
    if isinstance(value, pd.Series):
        value = value.to_frame(name if value.name is None else value.name)
    if isinstance(value, Mapping) and all(map(np.isscalar, value.values())):
        return pd.DataFrame([value])
    if isinstance(value, pd.DataFrame | Mapping):
        frame = pd.DataFrame(value).copy(deep=False)
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()].unique()
            raise DataError(f"{name} has more than one column called {listed(repeated)}. Rename or drop one.")
        for column, dtype in frame.dtypes.items():
            if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
                frame[column] = _from_arrow(frame[column].array.__arrow_array__()).array
        return frame
    if np.ndim(value) not in (1, 2):
        raise DataError(f"{name} must hold a value, or a row of values, for each unit; got {value!r:.80}.")
    frame = pd.DataFrame(value)
    if isinstance(frame.columns, pd.RangeIndex):
        frame.columns = [name] if frame.shape[1] == 1 else [f"{name}{j + 1}" for j in frame.columns]
    return frame


def select(frame: pd.DataFrame, names: Iterable[Hashable], user: str) -> pd.DataFrame:
    """The named columns. `user` is whatever asked for them, for the error."""
    names = list(dict.fromkeys(names))
    for name in names:
        if name not in frame.columns:
            known = {str(column).lower(): column for column in frame.columns}
            close = get_close_matches(str(name).lower(), known, n=1)
            hint = f"Did you mean {known[close[0]]!r}?" if close else f"It has {listed(frame.columns)}."
            raise DataError(f"{user} needs a column {name!r}, which the data doesn't have. {hint}")
    return frame[names]


def listed(values: Iterable[object], limit: int = 8) -> str:
    """The first few values, quoted, for a message."""
    items = [value.item() if isinstance(value, np.generic) else value for value in values]
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(repr, items[:limit])) + rest


def to_factor() -> str:
    """How to declare a factor, for a message."""
    return spelled('.astype("category")', r="factor()")


def holds_numbers(column: pd.Series) -> bool:
    """Whether the values are real numbers or booleans, in whatever storage."""
    if is_numeric_dtype(column.dtype):
        return not is_complex_dtype(column.dtype)
    return infer_dtype(column, skipna=True) in _NUMBERS


def as_numbers(column: pd.Series, cure: str) -> FloatArray:
    """The values in float64, or an error that ends in `cure`."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if not holds_numbers(column):
        refuse_numbers_as_text(column)
        raise DataError(f"{column.name!r} must be numeric, but holds {listed(column.unique(), 4)}. {cure}")
    numbers = column.to_numpy(np.float64, na_value=np.nan)
    refuse_infinite({column.name: int(np.sum(np.abs(numbers) > LARGEST))})
    return numbers


def holds_times(column: pd.Series) -> bool:
    """Whether the values are dates, moments or durations, in whatever storage."""
    return column.dtype.kind in "mM" or infer_dtype(column) in ("date", "datetime", "timedelta")


def is_nested(column: pd.Series) -> bool:
    """Whether the cells hold lists, arrays or records, to judge by the first that holds anything."""
    return column.dtype.kind == "O" and any(map(is_list_like, column.dropna().iloc[:1]))


def as_days(column: pd.Series) -> pd.Series:
    """Dates as days since 1970, and durations in days. Any other column stays as it is."""
    if not holds_times(column):
        return column
    if column.dtype.kind == "m" or infer_dtype(column) == "timedelta":
        return pd.to_timedelta(column) / np.timedelta64(1, "D")
    since = pd.to_datetime(column.to_numpy(), utc=True).tz_localize(None) - np.datetime64(0, "s")
    return pd.Series(since / np.timedelta64(1, "D"), column.index, name=column.name)


def as_typed(numbers: FloatArray) -> FloatArray:
    """Short decimals that have been through float32, such as 20.100000381, as they were typed."""
    typed = numbers.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = (numbers.astype(np.float32) == numbers) & (numbers % 1 > 0)
    distinct, which = np.unique(numbers[narrow], return_inverse=True)
    short = np.array([float(f"{number:.7g}") for number in distinct])
    typed[narrow] = np.where(short.astype(np.float32) == distinct, short, distinct)[which]
    return typed


def refuse_infinite(counts: dict[object, int]) -> None:
    """Raise if any column counts a value beyond `LARGEST`."""
    if any(counts.values()):
        raise DataError(
            f"Infinite values in {counted(counts)}, counting any beyond {LARGEST:g}. Replace them with finite ones, "
            f'or with {spelled("NaN", r="NA")} and pass missing="drop".'
        )


def counted(counts: dict[object, int], limit: int = 8) -> str:
    """The few columns that count the most rows, for a message."""
    ranked = sorted(counts.items(), key=lambda item: -item[1])
    found = [f"{name!r} ({count:,} row{'s' * (count > 1)})" for name, count in ranked if count]
    return ", ".join(found[:limit]) + (f" and {len(found) - limit:,} more columns" if found[limit:] else "")


def read_column(column: pd.Series, *, declared: bool = False, sort_levels: bool = True) -> pd.Series:
    """The column in float64, or as a categorical of the levels that occur.

    A `declared` factor is taken at its word. Levels are sorted, so that storage changes no result, unless
    `sort_levels` is off and the column has an order of its own.
    """
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if not declared and not categorical:
        if holds_numbers(column):
            return pd.Series(as_numbers(column, ""), index=column.index, name=column.name)
        _refuse_false_factor(column)
    if categorical and not sort_levels:
        factor = column.cat.remove_unused_categories().cat.as_unordered()
    else:
        values = column.astype(object)
        factor = _coded(values, pd.Categorical(values).categories)
    if not declared:
        _refuse_labelled_numbers(factor)
    if not declared and len(factor.cat.categories) > max(20, len(column) / 2):
        raise _identifier_error(column)
    return factor


def conform_column(column: pd.Series, levels: pd.Index | None) -> pd.Series:
    """A column of new rows, read as the fitted one was: as numbers, or with its `levels`."""
    if levels is None:
        numbers = as_numbers(column, "It was numeric when the model was fitted.")
        return pd.Series(numbers, index=column.index, name=column.name)
    factor = _coded(column.astype(object), levels)
    if factor.isna().any():
        raise DataError(
            f"{column.name!r} has the level {listed(column[factor.isna().to_numpy()].unique())}, which the "
            f"fitted data didn't have. Recode it as one of {listed(levels)}, or leave those rows out."
        )
    return factor


def refuse_respellings(column: pd.Series) -> None:
    """Refuse text levels that differ only in case, spacing, a full stop or their Unicode form."""
    levels = pd.Series([level for level in column.unique() if isinstance(level, str)], dtype=object)
    plain = levels.str.normalize("NFKC").str.strip().str.removesuffix(".").str.casefold()
    respelled = levels[plain.duplicated(keep=False)]
    if len(respelled):
        raise DataError(
            f"{column.name!r} has levels that read the same, but for such things as case or spacing: "
            f"{listed(respelled)}. Merge them, for instance "
            f"with {spelled('.str.strip().str.lower()', r='tolower(trimws())')}, "
            f"or declare them distinct with {to_factor()}."
        )


def _library(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _from_arrow(value: Any) -> pd.DataFrame | pd.Series:
    """Dictionaries become categoricals. Rows have no labels, so an index that pandas stored is no column."""
    converted = value.to_pandas(ignore_metadata=True, integer_object_nulls=True, date_as_object=False)
    return converted if converted.ndim == 1 else converted.filter(regex=r"^(?!__index_level_\d+__$)")


def _from_polars(value: Any, name: str) -> pd.DataFrame:
    # Column by column, because polars' own to_pandas needs pyarrow.
    table = value.to_frame(value.name or name) if hasattr(value, "to_frame") else value.lazy().collect()
    columns = {}
    for column in table:
        values = column.to_numpy()
        kind = column.dtype.base_type().__name__
        if column.dtype.is_integer() and column.null_count():
            # As floats, long identifiers would run together.
            values = pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
        if kind in ("Categorical", "Enum"):
            values = pd.Categorical(values, column.dtype.categories.to_list() if kind == "Enum" else None)
        columns[column.name] = values if values.ndim == 1 else list(values)
    return pd.DataFrame(columns)


def _coded(values: pd.Series, levels: pd.Index) -> pd.Series:
    codes = levels.astype(object).get_indexer(pd.Index(values, dtype=object))
    return pd.Series(pd.Categorical.from_codes(codes, levels), index=values.index, name=values.name)


def _refuse_false_factor(column: pd.Series) -> None:
    name, kind = column.name, infer_dtype(column, skipna=True)
    if kind in ("time", "period") or holds_times(column):
        raise DataError(f"{name!r} holds dates or times. Turn it into a number, such as days since a start.")
    refuse_numbers_as_text(column)
    if kind != "string":
        raise DataError(
            f"{name!r} holds neither numbers alone nor text alone: {listed(column.iloc[:3]):.120}. "
            "Convert it, giving each number of a list or an embedding a column of its own."
        )
    levels = pd.Series(column.unique(), dtype=object)
    if len(levels) > min(MOST_LEVELS, max(10, len(column) / 2)):
        raise _identifier_error(column)
    refuse_respellings(column)


def refuse_numbers_as_text(column: pd.Series) -> None:
    """Refuse a column in which most of the different texts read as numbers."""
    texts = pd.Series(column.iloc[:100_000].astype(str).unique(), dtype=object)
    blank = texts.str.strip().str.lower().isin(_BLANK_AS_TEXT)
    numeric = texts.str.fullmatch(_NUMBER_AS_TEXT).astype(bool)
    if 2 * numeric.sum() > (~blank).sum():
        unreadable = texts[pd.to_numeric(texts, errors="coerce").isna()]
        raise DataError(
            f"{column.name!r} looks like numbers stored as text, such as "
            f"{listed(unreadable[:3] if len(unreadable) else texts[:3])}. Convert it to numbers "
            f"({spelled('read_csv has thousands=, decimal= and na_values=', r='read.csv has dec= and na.strings=')}), "
            f"or declare it a factor with {to_factor()}."
        )


def _refuse_labelled_numbers(factor: pd.Series) -> None:
    levels = factor.cat.categories
    labels = [level for level in levels if isinstance(level, str)]
    if labels and len(levels) - len(labels) > max(MOST_UNLABELLED, len(labels)):
        raise DataError(
            f"{factor.name!r} holds numbers of which only some have a label, such as {listed(labels, 3)}, so each "
            "number would be a level. Read it as numbers (read_stata and read_spss take convert_categoricals=False) "
            "and recode any that mean missing, or, if it is a factor, write it as C(...) in a formula."
        )


def _identifier_error(column: pd.Series) -> DataError:
    return DataError(
        f"{column.name!r} has {column.nunique():,} different values in {len(column):,} rows, such as "
        f"{listed(column.iloc[:2]):.80}, so it looks like an identifier, a date or free text. Leave it out, "
        "turn it into numbers, or, if it is a factor, "
        f"{spelled('write it as C(...)', r='make it one and write it as C(name)')} in a formula."
    )
