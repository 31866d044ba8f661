"""What the tests share."""

from tests.support import transformer_cases as transformer_cases
