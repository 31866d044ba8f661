import pytest

from tests.robustness.capped import capped_commands
from tests.support.messages import python_repr_in


@pytest.fixture(scope="session")
def cli():
    with capped_commands() as run:

        def run_and_read(*words, **conditions):
            outcome = run(*words, **conditions)
            assert not python_repr_in(outcome.errors)
            return outcome

        yield run_and_read
