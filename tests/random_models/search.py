"""A random model is a list of seeds, one a step, so that a failure shrinks by dropping steps."""

import random

import numpy as np


class Dice(random.Random):
    def pick(self, *choices):
        return self.choice(choices)

    def sizes(self, low, high, count=2):
        return tuple(self.randint(low, high) for _ in range(count))

    def recent(self, items):
        """Mostly the last item, so that models grow deep as well as wide."""
        return items[-1] if self.random() < 0.7 else self.choice(items)


def attempts(step):
    """Seeds to try for a step until its framework takes one, so that no model stays trivial."""
    yield from range(step, step + 200)
    raise AssertionError(f"no layer fits at step {step}")


def badly_scaled(dice, columns):
    """The mean and deviation of each column: years, timestamps, latitudes, pascals, constants."""
    kinds = (2000, 9), (1.7e9, 4e4), (48.85, 0.01), (101_325, 30), (5, 0), (0, 1), (1e-3, 1e-6)
    return np.float32([dice.choice(kinds) for _ in range(columns)]).T


def steps_of(seed):
    dice = Dice(seed)
    return [dice.getrandbits(32) for _ in range(dice.randint(3, 12))]


def check_seed(check, seed):
    """Run `check(seed, steps)`. A failure is raised again for the fewest steps that still fail."""
    steps = steps_of(seed)
    failure = _failure_of(check, seed, steps)
    if failure is None:
        return
    for step in reversed(steps.copy()):
        fewer = [other for other in steps if other != step]
        smaller = _failure_of(check, seed, fewer)
        if type(smaller) is type(failure):
            steps, failure = fewer, smaller
    failure.add_note(f"shrunk to {check.__name__}({seed}, {steps})")
    raise failure


def _failure_of(check, seed, steps):
    try:
        check(seed, steps)
    except Exception as error:
        return error
    return None
