"""Order statistics of many columns at once, against NumPy's of one column at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from causalmatch.data.tally import Tally

VALUES = st.sampled_from([0.0, -0.0, 1.0, -2.0, 7.0]) | st.floats(-100, 100, width=32)
BANDS = arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=VALUES, fill=st.nothing())


@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csc_array])
@pytest.mark.parametrize("distinct", [False, True])
@given(band=BANDS, share=st.floats(0.01, 1))
def test_medians_and_deviations_equal_those_of_each_column(container, distinct, band, share):
    tally = Tally.of(container(band))
    tally = tally.distinct() if distinct else tally
    ranks = np.ceil(share * tally.n_off_median).astype(int)
    for number, column in enumerate(band.T):
        values = np.unique(column) if distinct else np.sort(column)
        deviations = np.abs(values - np.median(values))
        np.testing.assert_array_equal(np.repeat(*tally.column(number)), values)
        assert tally.median[number] == np.median(values)
        assert tally.n_off_median[number] == np.count_nonzero(deviations)
        assert tally.deviation(ranks)[number] == [0, *np.sort(deviations[deviations > 0])][ranks[number]]


def test_stored_zeros_count_with_the_others_and_the_band_stays_as_it_is():
    band = sparse.csc_array(([3.0, 0.0, -1.0], [0, 1, 2], [0, 3]), (5, 1))
    np.testing.assert_array_equal(Tally.of(band).column(0), [[-1, 0, 3], [1, 3, 1]])
    np.testing.assert_array_equal(band.data, [3, 0, -1])


def test_a_median_that_rounds_to_one_of_the_middle_values():
    band = np.array([[0.3, 0.1 + 0.2], [0.3, 0.1 + 0.2], [0.1 + 0.2, 0.3], [0.1 + 0.2, 0.3]]) * [1, -1]
    np.testing.assert_array_equal(Tally.of(band).n_off_median, [2, 2])
