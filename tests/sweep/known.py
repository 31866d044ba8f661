"""Where a result may differ from the framework's. docs/numbers.md tells users of each kind."""

import re

# The reason, the cases by a pattern, and the families of values.
DIFFERENCES = []


def unexplained(name, mismatches):
    excused = {
        family
        for _, pattern, families in DIFFERENCES
        if re.search(pattern, name)
        for family in families.split()
    }
    return [(target, family, text) for target, family, text in mismatches if family not in excused]
