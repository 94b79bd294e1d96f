"""Dask frames with the columns that Parquet files bring."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import causalmatch as cm
from tests.studies import simulate

LISTS = [[1.0, 2.0], [3.0]] * 100


def pairs(formula, data, **options):
    return cm.Design.from_formula(
        formula, data, representation="euclidean", method="nearest", **options
    ).pairs()


def lazy(data):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(data, npartitions=2)


@pytest.mark.parametrize(
    "cells", [LISTS, [*map(np.array, LISTS)], pd.array(LISTS, pd.ArrowDtype(pa.list_(pa.float64())))]
)
def test_a_column_of_lists_is_ignored_or_named(client, cells):
    data = simulate().assign(tags=cells)
    assert pairs("treat ~ age", lazy(data), client=client).equals(pairs("treat ~ age", data))
    with pytest.raises(cm.DataError, match="'tags' holds neither"):
        pairs("treat ~ age + tags", lazy(data), client=client)


def test_dictionaries_flags_dates_and_zero_weights_work_as_in_memory(client):
    data = simulate()
    data = data.assign(
        region=pd.arrays.ArrowExtensionArray(pa.array(data["region"]).dictionary_encode()),
        flag=data["married"] > 0,
        day=pd.date_range("2020-01-01", periods=200),
        w=data.index % 4,
    )
    formula = "treat ~ age + region + I(~flag) + day"
    options = {"caliper": {"day": pd.Timedelta(days=60)}, "sample_weight": "w"}
    pd.testing.assert_frame_equal(
        pairs(formula, lazy(data), client=client, **options), pairs(formula, data, **options)
    )
