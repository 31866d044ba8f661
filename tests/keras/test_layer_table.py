"""No class of `keras.layers` is overlooked, and the page that lists them is current."""

import pytest

from irgraph.frontends.keras.convert.refusals import REFUSED_LAYERS
from tests.keras import layer_table
from tests.support.keras_models import REAL_RUNTIMES, check_model


def test_every_layer_is_supported_or_refused_with_a_reason():
    supported = set(layer_table.examples())
    assert not supported & set(REFUSED_LAYERS)
    assert layer_table.layer_classes() - supported - set(REFUSED_LAYERS) == set()


def test_the_page_is_current():
    """Rendering it also lifts each example, which fails for a layer that is not supported."""
    assert layer_table.PAGE.read_text() == layer_table.render()


@pytest.mark.parametrize("kind", layer_table.KERAS3_AUGMENTATIONS)
def test_augmentation_is_the_identity_in_keras_too(kind):
    check_model(layer_table.augmenting(kind), files=[".keras"], without=REAL_RUNTIMES)
