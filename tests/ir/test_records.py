"""Dataclasses that are made on their first use."""

import dataclasses
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from irgraph.records import record


def family():
    @record
    class Base:
        x: int
        y: int = dataclasses.field(default=2, kw_only=True)

    @record
    class Child(Base):
        z: int = 3

    return Child


def test_a_record_is_a_frozen_dataclass():
    child = family()
    made = child(1, 5, y=4)
    assert dataclasses.astuple(made) == (1, 4, 5)
    assert {dataclasses.replace(child(1), y=4, z=5), made} == {made}
    with pytest.raises(dataclasses.FrozenInstanceError):
        made.z = 0


def test_threads_may_race_for_the_first_use():
    start, interval = threading.Barrier(4), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)

    def use(kind):
        start.wait()
        return kind(1, 5).z

    try:
        with ThreadPoolExecutor(4) as pool:
            for _ in range(40):
                assert list(pool.map(use, [family()] * 4)) == [5] * 4
    finally:
        sys.setswitchinterval(interval)
