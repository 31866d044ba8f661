"""Has real releases of Keras write small models, and checks that we give their outputs.

    python -m tests.releases.matrix [RELEASE...] [-k PATTERN] [--refusals]

Releases and their models are kept in build/releases, or in $IRGRAPH_RELEASES.
"""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import irgraph
from irgraph.verification.comparison import TOLERANCE, compare
from irgraph.verification.criteria import Criterion
from irgraph.verification.rounding import RoundingNoise
from tests.releases.cases import cases_for
from tests.releases.environments import HOME, RELEASES


def written(name, pattern):
    """Each case that the release can run, with the path of its model."""
    release, folder = RELEASES[name], HOME / "models" / name
    folder.mkdir(parents=True, exist_ok=True)
    cases = {
        hashlib.sha1(json.dumps(case).encode()).hexdigest()[:12]: case
        for case in cases_for(release.keras.startswith("3."))
        if re.search(pattern, case["code"])
    }
    known = {path.stem for path in folder.iterdir() if path.suffix in (".npz", ".absent")}
    if missing := {key: case for key, case in cases.items() if key not in known}:
        (folder / "cases.json").write_text(json.dumps(missing))
        python, environment = release.command()
        command = [python, Path(__file__).with_name("write.py"), release.module, folder]
        with (folder / "log").open("w") as log:
            subprocess.run(command, env=environment, stdout=log, stderr=log, check=True)
    suffix = ".keras" if release.keras.startswith("3.") else ".h5"
    paths = ((case["code"], folder / f"{key}{suffix}") for key, case in cases.items())
    return [(code, path) for code, path in paths if path.with_suffix(".npz").exists()]


def verdict(path):
    """Whether we are "right" or "wrong", or have "refused" or "warned"; and the details."""
    with np.load(path.with_suffix(".npz")) as file:
        inputs, expected = ([file[k] for k in file if k.startswith(key)] for key in ("in", "out"))
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            graph = irgraph.load(path)
        found = irgraph.evaluate(graph, *inputs)
    except irgraph.UnsupportedError as error:
        return "refused", "; ".join(reason for _, reason in error.refusals) or str(error)
    except irgraph.IRGraphError as error:
        return "wrong", str(error).removeprefix(f"{path}: ")
    doubts = [str(each.message) for each in caught if each.category is UserWarning]
    if len(found) != len(expected):
        return "wrong", f"{len(found)} outputs, not {len(expected)}"
    noise = RoundingNoise(graph, inputs)
    for index, (got, want) in enumerate(zip(found, expected, strict=True)):
        if got.dtype != want.dtype:
            return "wrong", f"type {got.dtype}, not {want.dtype}"
        difference = compare(got, want)
        if want.dtype.kind != "f":
            difference = Criterion(TOLERANCE).judge(got, want, partial(noise.spreads, index))
        if not difference.within(TOLERANCE):
            return ("warned", doubts[0]) if doubts else ("wrong", str(difference))
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", help=f"from {', '.join(RELEASES)}")
    parser.add_argument("-k", default="", help="only the cases whose code has this pattern")
    parser.add_argument("--refusals", action="store_true", help="list refusals too")
    arguments, wrong = parser.parse_args(), 0
    for name in arguments.releases or RELEASES:
        counts = Counter()
        for code, path in written(name, arguments.k):
            word, detail = verdict(path)
            counts[word] += 1
            if word == "wrong" or (word != "right" and arguments.refusals):
                print(f"  {name} {word}: {code}: {detail[:150]} [{path.stem}]")
        print(f"{name}:", ", ".join(f"{n} {word}" for word, n in counts.items()), flush=True)
        wrong += counts["wrong"]
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
