"""What the tests share."""

from tests.support import (
    control_flow_cases as control_flow_cases,
    int8_cases as int8_cases,
    transformer_cases as transformer_cases,
)
