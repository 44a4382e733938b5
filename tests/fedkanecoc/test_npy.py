from io import BytesIO

import numpy as np
import pytest
import torch
from flwr.app import Array
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedkanecoc import npy


@given(arrays(st.sampled_from(["f2", "f4", "f8", "i8"]), array_shapes()), st.booleans())
def test_both_directions_agree_with_flowers_arrays(array, transposed):
    array = array.T if transposed else array
    np.testing.assert_array_equal(npy.view(Array(array).data), array, strict=True)
    assert Array(**npy.encode(torch.tensor(array))).data == Array(np.ascontiguousarray(array)).data


def test_cut_or_pickled_data_is_refused():
    np.save(pickled := BytesIO(), np.array([{}]))
    for data in (b"", Array(np.ones(9)).data[:-8], pickled.getvalue()):
        with pytest.raises(ValueError, match=r"EOF|reshape|OBJECT"):
            npy.view(data)
