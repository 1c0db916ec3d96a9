import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hone_ray import codec

leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("$")
values = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(leaves, inner), max_leaves=10
)


def round_trip(value):
    return codec.decode(json.loads(json.dumps(codec.encode(value), allow_nan=False)))


@given(values)
def test_values_keep_their_types(value):
    assert repr(round_trip(value)) == repr(value)


def test_arrays_keep_dtype_shape_and_order_and_are_writable():
    for array in np.asfortranarray(np.arange(6.0).reshape(2, 3)), np.zeros((0, 4), np.int8), np.array(np.nan):
        back = round_trip(array)
        assert np.array_equal(back, array, equal_nan=True) and back.dtype == array.dtype
        assert back.flags.fnc == array.flags.fnc and back.flags.writeable


def test_other_objects_are_refused_or_labelled_without_an_address():
    with pytest.raises(TypeError, match="cannot be stored"):
        codec.encode([object()])
    stored = codec.encode([object(), len, {"f": json.dumps}], labels=True)
    assert codec.labels_in(stored) == ["<object object>", "len", "dumps"]
    assert codec.decode(stored, {"len": len})[1] is len
