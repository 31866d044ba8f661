"""Families of hard values. A sample comes from one, so that no large number hides an error."""

import numpy as np

import irgraph
from tests.support.numerics import TARGETS, TOLERANCE, assert_close

FLOATS = ("float32", "float64", "float16")
DTYPES = (*FLOATS, "int32", "int64", "uint8", "int8", "int16", "uint16", "uint32", "bool")
HALF_TOLERANCE = 1e-2


def _signed(rng, shape, low, high):
    return rng.choice([-1, 1], shape) * np.exp(rng.uniform(np.log(low), np.log(high), shape))


def _among_halves(rng, shape, *special):
    halves = rng.integers(-6, 7, shape) / 2
    return np.where(rng.random(shape) < 0.25, rng.choice(special, shape), halves)


def families(dtype):
    """By name, functions of a generator and a shape."""
    if dtype == "bool":
        return {"flags": lambda rng, shape: rng.random(shape) < 0.5}
    if dtype in FLOATS:
        top = min(float(np.finfo(dtype).max), 1e300)
        return {
            "ties": lambda rng, shape: _among_halves(rng, shape, 0.0, -0.0),
            "small": lambda rng, shape: _signed(
                rng, shape, *((1e-6, 1e-5) if top > 1e5 else (0.02, 0.1))
            ),
            "high": lambda rng, shape: rng.uniform(4, 9, shape),
            "low": lambda rng, shape: rng.uniform(-9, -4, shape),
            "large": lambda rng, shape: _signed(rng, shape, 50, min(top / 300, 1e7)),
            "huge": lambda rng, shape: _signed(rng, shape, top**0.55, top**0.9),
            "infinite": lambda rng, shape: _among_halves(rng, shape, np.inf, -np.inf),
            "nan": lambda rng, shape: _among_halves(rng, shape, np.nan),
        }
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    # The least integer over -1 stops the processor, in the framework too.
    limits = np.array([least or 5, least + 1, most - 1, most, most // 3, 2, 7], dtype)
    return {
        "ties": lambda rng, shape: rng.integers(max(least, -4), 5, shape),
        "nonzero": lambda rng, shape: rng.choice(
            [n for n in (-7, -2, -1, 1, 2, 9) if n > least], shape
        ),
        "limits": lambda rng, shape: rng.choice(limits, shape),
    }


def with_empty_batch(drawn):
    return drawn | {"empty_n": lambda rng, shape: np.zeros((0, *shape[1:]))}


def mismatches(load, samples, dtype):
    """(target, family, problem) for each wrong result. A refusal is not one; a failed run is."""
    try:
        graph = load()
    except (irgraph.UnsupportedError, irgraph.ModelError) as error:
        if not isinstance(error.__cause__, irgraph.IRGraphError | None) or "Error(" in str(error):
            yield "load", "any", _brief(error)
        return
    for target in TARGETS:
        try:
            run = _runner(graph, target)
        except irgraph.UnsupportedError:
            continue
        except irgraph.IRGraphError as error:
            yield from ((target, family, _brief(error)) for family in samples)
            continue
        for family, (inputs, expected) in samples.items():
            try:
                with np.errstate(all="ignore"):
                    results = run(*inputs)
                results, expected = map(_flushed, (results, expected))
                assert_close(
                    results, expected, "", HALF_TOLERANCE if dtype == "float16" else TOLERANCE
                )
            except (AssertionError, irgraph.IRGraphError) as error:
                yield target, family, _brief(error)


def _flushed(arrays):
    """TensorFlow takes numbers below the normal range for 0."""
    return [
        np.where(abs(a) < 1e4 * np.finfo(a.dtype).tiny, np.zeros_like(a), a)
        if a.dtype in FLOATS[:2]
        else a
        for a in map(np.asarray, arrays)
    ]


def _runner(graph, target):
    if target == "numpy":
        return lambda *inputs: irgraph.evaluate(graph, *inputs)
    return irgraph.compile(graph, target).run


def _brief(error):
    return " ".join(str(error).split())[:400]
