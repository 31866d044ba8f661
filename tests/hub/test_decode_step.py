"""A decode step gives the logits of the whole model, however the tokens are fed."""

import pytest

import irgraph
from tests.hub.decoding import check_decoding
from tests.hub.models import random_model


@pytest.mark.parametrize(("family", "target"), [("GPT2", "onnx"), ("Mistral", "pytorch")])
def test_steps_give_the_logits_of_the_whole_sequence(family, target, tmp_path):
    model = random_model(family, num_layers=2 if family == "GPT2" else 1)
    model.save(tmp_path / "m.keras")
    result = irgraph.compile(tmp_path / "m.keras", target, kv_cache=True)
    check_decoding(model, result)
    assert not result.verify().warnings

    graph, heads = result.graph, 4 if family == "GPT2" else 2
    assert [f"{value.name} {list(value.shape)}" for value in graph.inputs[:4]] == [
        "input_ids [batch_size, sequence_length]",
        "attention_mask [batch_size, past_sequence_length+sequence_length]",
        "position_ids [batch_size, sequence_length]",
        f"past_key_values.0.key [batch_size, {heads}, past_sequence_length, 6]",
    ]
    assert graph.output_names[:3] == ("logits", "present.0.key", "present.0.value")
    # The past is copied once, into the present.
    for past, present in zip(graph.inputs[3:], graph.outputs[1:], strict=True):
        assert past.users == (present.node,)


def test_an_encoder_has_no_decode_step():
    with pytest.raises(irgraph.UnsupportedError, match="FNetBackbone is not a decoder-only"):
        irgraph.load(random_model("FNet", num_layers=1), kv_cache=True)
