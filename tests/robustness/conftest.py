import pytest

from tests.robustness.capped import capped_commands


@pytest.fixture(scope="session")
def cli():
    with capped_commands() as run:
        yield run
