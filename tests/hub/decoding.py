"""Checking a decode step against the model that sees the whole sequence."""

import inspect

import keras_hub
import numpy as np

from tests.hub.models import CLASSES, VOCABULARY
from tests.support.numerics import assert_close

PADDING = 2


def causal_lm_class(backbone):
    classes = filter(inspect.isclass, CLASSES.values())
    causal = (cls for cls in classes if issubclass(cls, keras_hub.models.CausalLM))
    return next((cls for cls in causal if cls.backbone_cls is type(backbone)), None)


def check_decoding(backbone, result):
    """Two prompts, one padded on the left, and then tokens until past any sliding window."""
    model = causal_lm_class(backbone)(backbone=backbone, preprocessor=None)
    ids = np.random.default_rng(0).integers(1, VOCABULARY, (2, 12))
    mask = np.ones_like(ids)
    mask[1, :PADDING] = 0
    positions = np.maximum(mask.cumsum(1) - 1, 0)
    past = [value for value in result.graph.inputs if value.name.startswith("past_key_values")]
    cache = [np.zeros((2, value.shape[1], 0, value.shape[3]), np.float32) for value in past]
    logits = []
    for new in (slice(0, 5), slice(5, 6), slice(6, 9), *(slice(i, i + 1) for i in range(9, 12))):
        given = [ids[:, new], mask[:, : new.stop]]
        given += [positions[:, new]] if "position_ids" in result.graph.input_names else []
        found, *cache = result.run(*given, *cache)
        logits.append(found)
    for row, start in enumerate((0, PADDING)):
        own = ids[row : row + 1, start:]
        expected = np.asarray(model({"token_ids": own, "padding_mask": np.ones_like(own)}))
        assert_close([np.concatenate(logits, 1)[row : row + 1, start:]], [expected], f"row {row}")
