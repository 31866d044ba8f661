"""Each feed-forward layer and option against Keras 3 and tf_keras, from files and live."""

import keras
import pytest
import tf_keras

from tests.keras import layer_cases
from tests.support.keras_models import REAL_RUNTIMES, check_model


@pytest.mark.parametrize("case", layer_cases.COMMON + layer_cases.KERAS3_ONLY, ids=str)
def test_keras3(case):
    check_model(case.build(keras))


def runs_on_tf_keras(case):
    """On a CPU, tf_keras convolves only with channels last."""
    return "Conv" not in case.kind or "data_format" not in case.options


@pytest.mark.parametrize("case", filter(runs_on_tf_keras, layer_cases.COMMON), ids=str)
def test_keras2_reads_like_keras3(case):
    check_model(case.build(tf_keras), files=[".h5"], without=REAL_RUNTIMES)


@pytest.mark.parametrize("case", layer_cases.KERAS2_ONLY, ids=str)
def test_keras2(case):
    check_model(case.build(tf_keras))
