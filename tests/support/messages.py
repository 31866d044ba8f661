"""Whether a message shows Python's insides. `conftest.py` asks that of every error in the suite."""

import re

_REPRS = re.compile(
    r"""<(class|function|module|built-in|bound|%) | <[\w.<>]+\ object\b | \bat\ 0x[0-9a-f]{6}
    | (?<![\w'])b['"]\S*['"] | \w(Error|Exception)\( | \{['"]\w*['"]: | \['[^\]]*'\]
    | \bDType\.[A-Z] | \bnp\.\w+\( | \b(array|dtype|PosixPath|dict_keys|frozenset)\([\['\d]
    | \b[A-Z]\w+\([a-z_]+=[^)]*,\ [a-z_]+= | 'NoneType' """,
    re.VERBOSE,
)


def python_repr_in(message):
    """The first one, or None."""
    found = _REPRS.search(message)
    return found and found[0]
