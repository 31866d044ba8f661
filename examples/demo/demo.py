"""Compile a small Keras model to Caffe2 and ONNX, run both, and compare with Keras's outputs."""

import sys
from pathlib import Path

import numpy as np

import irgraph

HERE = Path(__file__).parent
OUTPUTS = {"caffe2": Path("out/shapes_caffe2"), "onnx": Path("out/shapes.onnx")}


def main():
    recorded = np.load(HERE / "recorded.npz")
    expected, labels = recorded["logits"], recorded["labels"]
    all_agree = True
    for target, path in OUTPUTS.items():
        result = irgraph.compile(HERE / "shapes.keras", target=target)
        result.save(path)
        try:
            (logits,) = result.run(recorded["images"])
        except irgraph.MissingDependencyError as error:
            print(f"{target}: wrote {path}, but cannot run it here: {error}")
            continue
        difference = np.abs(logits - expected).max() / np.abs(expected).max()
        agrees = difference <= 1e-4
        all_agree &= agrees
        print(
            f"{target}: wrote {path}; {'agrees with' if agrees else 'DIFFERS from'} Keras "
            f"(relative error {difference:.1e}); "
            f"{(logits.argmax(1) == labels).sum()} of {len(labels)} shapes recognised"
        )
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
