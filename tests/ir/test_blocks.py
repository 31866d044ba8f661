"""Large folded weights are computed in blocks, which must give the bytes of the whole."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from irgraph import Builder, Graph, ops
from irgraph.ir import tensors
from irgraph.transform import folding

FACTORS = (2, 3, 1, 5, 4)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A file of 120 numbers, which the limits make large."""
    path = tmp_path_factory.mktemp("blocks") / "weights"
    np.random.default_rng(0).normal(size=120).astype("<f4").tofile(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tensors, "_BLOCK_BYTES", 100)
        patch.setattr(tensors, "_MAPPED_AT_ONCE", 48)
        patch.setattr(folding, "_EAGER_ELEMENTS", 0)
        yield path


@st.composite
def shapes(draw):
    shape = [1]
    for factor in draw(st.permutations(FACTORS)):
        shape = [*shape, factor] if draw(st.booleans()) else [*shape[:-1], shape[-1] * factor]
    return shape


@settings(max_examples=300)
@given(st.data())
def test_any_chain(weights, data):
    b, shape = Builder(Graph()), data.draw(shapes())
    x = b.constant(tensors.MappedFile(weights).tensor(0, "<f4", shape))
    expected = np.fromfile(weights, "<f4").reshape(shape)
    for step in data.draw(st.lists(st.sampled_from(["reshape", "transpose", "scale"]), max_size=5)):
        if step == "reshape":
            shape = data.draw(shapes())
            x, expected = b.reshape(x, shape), expected.reshape(shape)
        elif step == "transpose":
            perm = data.draw(st.permutations(range(x.rank)))
            x, expected = b.transpose(x, perm), expected.transpose(perm)
        else:
            axis = data.draw(st.integers(0, x.rank - 1))
            scale = b.along(b.constant(np.arange(x.shape[axis], dtype="f4") + 2), axis, x.rank)
            x, expected = b.mul(x, scale), expected * ops.constant_array(scale)
    assert b"".join(ops.constant_tensor(x).chunks()) == expected.tobytes()


def test_a_dense_layer_after_a_flatten_is_never_whole(weights):
    b = Builder(Graph())
    x = b.mul(b.constant(tensors.MappedFile(weights).tensor(0, "<f4", (24, 5))), 3)
    x = b.reshape(b.transpose(b.reshape(x, (2, 3, 4, 5)), (2, 0, 1, 3)), (24, 5))
    for weight in (x, b.transpose(x, (1, 0))):
        assert max(block.size for block in ops.constant_tensor(weight).blocks()) <= 25
