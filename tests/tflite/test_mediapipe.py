"""MediaPipe's custom operators, against the recorded answers of its own kernels.

`python -m tests.tflite.test_mediapipe PYTHON` records them, with an interpreter that has MediaPipe.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

import irgraph
from tests.support.numerics import TARGETS, assert_close
from tests.support.tflite import Lite

FIXTURES = Path(__file__).parents[1] / "fixtures" / "mediapipe"
SAME, VALID = 1, 2


def struct(*fields):
    return np.int32(fields).tobytes()


def pooling(m):
    """With ties, and with sizes that the windows do not divide."""
    x, outputs = m.feed(np.round(2 * m.random((2, 5, 7, 3)))), []
    for padding, stride in ((SAME, (3, 2)), (VALID, (3, 2)), (SAME, (1, 2))):
        options = struct(padding, *stride, 3, 2, *[0] * 5)
        outputs += m.op("MaxPoolingWithArgmax2D", x, to=["float32"] * 2, custom=options)
        if stride == (3, 2):
            outputs.append(m.op("MaxUnpooling2D", *outputs[-2:], custom=options))
    return m.gives(*outputs)


def transposed(m):
    x, name = m.x(2, 4, 5, 3), "Convolution2DTransposeBias"
    settings = (SAME, 2, 2, (2, 2)), (SAME, 2, 3, (4, 3)), (VALID, 3, 2, (3, 2))
    return m.gives(
        *(m.op(name, x, m.w(2, *size, 3), m.w(2), custom=struct(*rest)) for *rest, size in settings)
    )


def face_mesh(m, subset=(1, 4, 6, 2, 7)):
    """The crop reaches beyond the image."""
    landmarks = m.feed(np.float32(m.rng.uniform(1, 8, (1, 9, 3))))
    sizes = {"output_height": 5, "output_width": 7}
    numbers = {"left_rotation_idx": 3, "right_rotation_idx": 8, "target_rotation_radians": 0.3}
    options = flexbuffers.Builder()
    with options.Map():
        options.TypedVectorFromElements("subset_idxs", subset)
        for name, number in (sizes | numbers | {"scale_x": 1.5, "scale_y": 1.2}).items():
            options.Key(name)
            options.Add(number)

    def op(name, *inputs, **fields):
        return m.op(name, *inputs, version=2, **{"custom": b""} | fields)

    matrix = op("Landmarks2TransformMatrix", landmarks, custom=options.Finish())
    crop = {"to": m.tensor(shape=(1, 5, 7, 2)), "custom": flexbuffers.Dumps(sizes)}
    return m.gives(
        matrix,
        op("TransformTensorBilinear", m.w(1, 8, 9, 2), matrix, **crop),
        op("TransformLandmarks", landmarks, matrix, to=m.tensor(shape=(1, 9, 3))),
        op("TransformLandmarks", m.w(1, 4, 2), matrix, to=m.tensor(shape=(1, 4, 2))),
    )


MODELS = (pooling, transposed, face_mesh)


@pytest.mark.parametrize("build", MODELS)
def test_operators(build, tmp_path):
    m, expected = build(Lite()), list(np.load(FIXTURES / f"{build.__name__}.npz").values())
    for target in set(TARGETS) - {"numpy"}:
        found = irgraph.compile(m.save(tmp_path), target).run(m.feeds)
        assert_close([y.ravel() for y in found], expected, target)


def test_a_landmark_that_is_not_there(tmp_path):
    with pytest.raises(irgraph.ModelError, match="landmarks that it is not given"):
        irgraph.load(face_mesh(Lite(), (1, 9)).save(tmp_path))


if __name__ == "__main__":
    for build in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            m, x = build(Lite()), Path(folder, "x.npy")
            np.save(x, m.feeds[0])
            words = m.save(x.parent), x, str(len(m.graph.outputs)), FIXTURES / build.__name__
            subprocess.run([sys.argv[1], FIXTURES / "record.py", *words], check=True)
