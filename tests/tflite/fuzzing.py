"""`python fuzzing.py ROUNDS FILE...` compiles damaged copies, under caps on memory and time.

It prints how many were refused and how many compiled. Anything else ends it with an error.
"""

import random
import resource
import signal
import sys
import tempfile
from pathlib import Path

import irgraph

MEMORY_BYTES = 1 << 30
SECONDS_EACH = 5
WORDS = (0, 1, 2, 3, 255, 1 << 15, 1 << 24, (1 << 31) - 1, 1 << 31, (1 << 32) - 2, (1 << 32) - 1)


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data) - 4)
        if rng.random() < 0.5:
            data[at & ~3 : (at & ~3) + 4] = rng.choice(WORDS).to_bytes(4, "little")
        else:
            data[at] = rng.choice([data[at] ^ 1 << rng.randrange(8), rng.randrange(256)])
    return data[: rng.randrange(len(data))] if rng.random() < 0.05 else data


def is_refused(path):
    signal.setitimer(signal.ITIMER_PROF, SECONDS_EACH)
    try:
        irgraph.compile(path, "onnx").save(path.with_suffix(".onnx"))
    except (irgraph.InternalError, irgraph.PassError):
        raise
    except irgraph.IRGraphError:
        return True
    return False


def main(rounds, *seeds):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "damaged.tflite")
        for seed in map(Path, seeds):
            for number in range(int(rounds)):
                path.write_bytes(damaged(seed.read_bytes(), random.Random(f"{seed.name} {number}")))
                try:
                    outcomes.append(is_refused(path))
                except BaseException as error:
                    error.add_note(f"in round {number} of {seed}")
                    raise
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(outcomes.count(True), outcomes.count(False))


if __name__ == "__main__":
    main(*sys.argv[1:])
