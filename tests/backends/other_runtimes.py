"""Our ONNX files on runtimes other than ONNX Runtime: `python -m tests.backends.other_runtimes`."""

import re
import sys
import warnings
from collections import Counter

import numpy as np

import irgraph
from tests.support.numerics import assert_close
from tests.support.op_cases import CASES
from tests.support.zoo import ZOO


def on_reference(model):
    from onnx.reference import ReferenceEvaluator

    evaluator, names = ReferenceEvaluator(model), [each.name for each in model.graph.input]

    def run(inputs):
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return evaluator.run(None, dict(zip(names, inputs, strict=True)))

    return run


def on_openvino(model):
    import openvino

    core = openvino.Core()
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", options)
    names = [each.name for each in model.graph.input]

    def run(inputs):
        used = {name for port in compiled.inputs for name in port.names}
        found = compiled({n: x for n, x in zip(names, inputs, strict=True) if n in used})
        return [found[port] for port in compiled.outputs]

    return run


RUNTIMES = {"reference": on_reference, "openvino": on_openvino}
_ACTIVATED = r"(rnn|gru|lstm)_(linear|sigmoid|tanh|relu|hard_sigmoid.*|leaky_relu.*|elu|soft.*)"
KNOWN = {
    "reference": {
        _ACTIVATED: "it ignores the attribute `activations`",
        "resize_linear_free_to_fixed.*": "within rounding of a cell, it takes the one before",
    },
    "openvino": {
        "resize_cubic.*free.*": "it ignores the attribute `exclude_outside`",
        "lrn_5.*": "it ignores the attribute `bias`",
        "reduce_mean_i(32|64)": "it rounds a quotient of integers",
        "top_k_ties": "among equals it does not take the first",
    },
}
"""Where a runtime departs from the standard: a pattern of our cases' names, and how."""


def verdict(runtime, model, samples):
    try:
        run = RUNTIMES[runtime](model)
        found = [run(inputs) for inputs, _ in samples]
    except Exception as error:
        return "refused", error
    try:
        for outputs, (_, expected) in zip(found, samples, strict=True):
            assert_close(outputs, expected)
    except AssertionError as error:
        return "wrong", error
    return "right", ""


def main(pattern=""):
    sources = {name: (case.graph, case.samples) for name, case in CASES.items()}
    sources |= {name: (each.keras, lambda each=each: [each.sample()]) for name, each in ZOO.items()}
    counts = Counter()
    for name, (source, samples) in sources.items():
        if not re.search(pattern, name):
            continue
        model = irgraph.compile(source(), "onnx").model
        for runtime, known in KNOWN.items():
            word, detail = verdict(runtime, model, samples())
            if word == "wrong" and any(re.fullmatch(names, name) for names in known):
                word = "known"
            elif word != "right":
                print(
                    f"{runtime} {word} {name}: {' '.join(str(detail).split())[-160:]}", flush=True
                )
            counts[runtime, word] += 1
    print(*(f"{runtime}: {n} {word}" for (runtime, word), n in sorted(counts.items())), sep="\n")
    sys.exit(any(word == "wrong" for _, word in counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
