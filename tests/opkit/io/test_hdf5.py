import io

import h5py
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from opkit.io.hdf5 import FlatArray


@given(stored=st.permutations([1, 2, 3, 4, 5]), merged=st.integers(1, 5), index=st.integers(0, 7))
def test_a_block_is_the_same_whatever_shape_it_was_stored_with(stored, merged, index):
    values = np.arange(120.0)
    with h5py.File(io.BytesIO(), "w") as file:
        file["array"] = values.reshape(-1, *stored[merged:])
        array = FlatArray(file["array"], {"a": 8, "b": 3, "c": 5})
        assert np.array_equal(array.read(index), values.reshape(8, 3, 5)[index])
        assert np.array_equal(array.read(), values.reshape(8, 3, 5))
