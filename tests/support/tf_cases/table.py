"""How the cases are listed."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from tests.support.tf_tracing import Input

RAW = vars(tf.raw_ops)
IMAGE = "n,h,w,3"
FIRST = "n,3,h,w"
SEQUENCE = "n,t,4"
ROWS = "n,5"


@dataclass(frozen=True)
class Case:
    name: str
    """The ops under test, then perhaps a colon and what is special."""
    function: Callable
    inputs: tuple
    refused_by: tuple = ()
    """The targets that lack what the ops need."""

    @property
    def ops(self):
        return self.name.partition(":")[0].split()


class Table(list):
    def add(self, name, function, *inputs, refused_by=()):
        assert all(case.name != name for case in self), name
        self.append(Case(name, function, inputs, refused_by))


def integers(shape, low=-9, high=10, dtype="int32", nonzero=False):
    return Input(shape, dtype, low, high, nonzero)


def positive(shape):
    return Input(shape, low=0.2)


def booleans(shape):
    return Input(shape, "bool")
