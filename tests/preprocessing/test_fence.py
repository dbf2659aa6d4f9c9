import numpy as np
import pytest
from scipy import sparse

from scaleclust.preprocessing.fence import Fence


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_value_too_large_to_square_is_far_without_a_warning(convert):
    rows = np.random.default_rng(0).normal(size=(200, 3))
    rows[7, 1] = 1e200
    assert np.flatnonzero(Fence.fit(convert(rows)).is_far(convert(rows))).tolist() == [7]
