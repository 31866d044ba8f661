"""Generate text with distilgpt2 on ONNX Runtime, with and without a key-value cache.

    pip install "irgraph[keras-hub,onnx]" huggingface_hub "tokenizers<1"
    python examples/generate.py "The meaning of life is not"

It downloads the model (350 MB), and checks the tokens against KerasHub's own greedy search.
"""

import sys
import time

import keras_hub
import numpy as np

import irgraph

NEW_TOKENS = 64


def generate_with_cache(step, prompt):
    """The prompt goes through the model once, and then each new token alone."""
    tokens, new = list(prompt), prompt
    # Before the first step, the cache has a length of 0.
    shapes = (value.shape for value in step.graph.inputs[3:])
    cache = [np.zeros((1, heads, 0, size), np.float32) for _, heads, _, size in shapes]
    for _ in range(NEW_TOKENS):
        positions = np.arange(len(tokens))[None]
        logits, *cache = step.run([new], np.ones_like(positions), positions[:, -len(new) :], *cache)
        new = [int(logits[0, -1].argmax())]
        tokens += new
    return tokens


def generate_without_cache(whole, prompt):
    """All the tokens so far go through the model for each new one."""
    tokens = list(prompt)
    for _ in range(NEW_TOKENS):
        (logits,) = whole.run({"token_ids": [tokens], "padding_mask": [[1] * len(tokens)]})
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def generate_with_keras_hub(model, prompt):
    model.compile(sampler="greedy")
    ids = np.array([prompt + [0] * NEW_TOKENS], np.int32)
    inputs = {"token_ids": ids, "padding_mask": np.arange(ids.size)[None] < len(prompt)}
    return model.generate(inputs, stop_token_ids=None)["token_ids"][0].tolist()


def main(text="The meaning of life is not"):
    preset = "hf://distilbert/distilgpt2"
    tokenizer = keras_hub.models.GPT2Tokenizer.from_preset(preset)
    model = keras_hub.models.GPT2CausalLM.from_preset(preset, preprocessor=None)
    prompt = [int(token) for token in tokenizer(text)]
    expected = generate_with_keras_hub(model, prompt)

    for label, generate, kv_cache in (
        ("with a cache", generate_with_cache, True),
        ("without", generate_without_cache, False),
    ):
        compiled = irgraph.compile(model, "onnx", kv_cache=kv_cache)
        tokens = generate(compiled, prompt)  # The first run also loads the model.
        if tokens != expected:
            sys.exit(f"{label}, the tokens are not those of KerasHub")
        start, cpu_start = time.perf_counter(), time.process_time()
        generate(compiled, prompt)
        rate = NEW_TOKENS / (time.perf_counter() - start)
        cost = 1000 * (time.process_time() - cpu_start) / NEW_TOKENS
        print(f"{label}: {rate:.1f} tokens a second, {cost:.0f} ms of CPU time each")
    print(f"The same tokens as KerasHub's greedy search:\n\n{tokenizer.detokenize(expected)}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
