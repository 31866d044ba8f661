"""How each Python version encodes the instructions of a straight-line function."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from irgraph.errors import UnsupportedError
from irgraph.frontends.keras.lambdas.code import Code, Layout

# "number+n" is followed by n cache entries. Columns 6 and 8 serve up to the next column.
_OPCODES = """
                       5    6    8    11     12     13    14    15
NOP                    9    9    9    9      9      30    27    25
RESUME                 -    -    -    151    151    149   128   128+1
COPY_FREE_VARS         -    -    -    149    149    62    60    58
PUSH_NULL              -    -    -    2      2      34    33    31
PRECALL                -    -    -    166+1  -      -     -     -
EXTENDED_ARG           144  144  144  144    144    71    69    67
POP_TOP                1    1    1    1      1      32    31    29
ROT_TWO                2    2    2    -      -      -     -     -
ROT_THREE              3    3    3    -      -      -     -     -
DUP_TOP                4    4    4    -      -      -     -     -
SWAP                   -    -    -    99     99     115   117   116
COPY                   -    -    -    120    120    61    59    57
LOAD_CONST             100  100  100  100    100    83    82    81
LOAD_SMALL_INT         -    -    -    -      -      -     94    93
LOAD_COMMON_CONSTANT   -    -    -    -      -      -     -     80
LOAD_GLOBAL            116  116  116  116+5  116+4  91+4  92+4  91+4
LOAD_DEREF             136  136  136  137    137    84    83    82
STORE_DEREF            137  137  137  138    138    109   111   110
LOAD_CLOSURE           135  135  135  136    136    -     -     -
MAKE_CELL              -    -    -    135    135    94    97    96
MAKE_FUNCTION          132  132  132  132    132    26    23    21
MAKE_CLOSURE           134  -    -    -      -      -     -     -
SET_FUNCTION_ATTRIBUTE -    -    -    -      -      106   108   107
LOAD_FAST              124  124  124  124    124    85    84    83
LOAD_FAST              -    -    -    -      -      -     86    85
LOAD_FAST_LOAD_FAST    -    -    -    -      -      88    89    88
LOAD_FAST_LOAD_FAST    -    -    -    -      -      -     87    86
STORE_FAST             125  125  125  125    125    110   112   111
STORE_FAST_LOAD_FAST   -    -    -    -      -      111   113   112
STORE_FAST_STORE_FAST  -    -    -    -      -      112   114   113
LOAD_ATTR              106  106  106  106+4  106+9  82+9  80+9  79+9
LOAD_ATTR              -    160  160  160+10 -      -     -     -
IMPORT_NAME            108  108  108  108    108    75    73    72
IMPORT_FROM            109  109  109  109    109    74    72    71
UNARY_POSITIVE         10   10   10   10     -      -     -     -
UNARY_NEGATIVE         11   11   11   11     11     42    41    39
UNARY_INVERT           15   15   15   15     15     41    40    38
CALL_INTRINSIC_1       -    -    -    -      173    55    53    51
BINARY_OP              -    -    -    122+1  122+1  45+1  44+5  42+5
COMPARE_OP             107  107  107  107+2  107+1  58+1  56+1  54+1
BINARY_SUBSCR          25   25   25   25+4   25+1   5+1   -     -
BINARY_SLICE           -    -    -    -      26     4     1     1
BUILD_SLICE            133  133  133  133    133    50    49    47
BUILD_TUPLE            102  102  102  102    102    52    51    49
BUILD_LIST             103  103  103  103    103    47    46    44
BUILD_LIST_UNPACK      149  149  149  -      -      -     -     -
BUILD_TUPLE_UNPACK     152  152  152  -      -      -     -     -
LIST_APPEND            -    -    145  145    145    80    78    77
LIST_EXTEND            -    -    162  162    162    81    79    78
LIST_TO_TUPLE          -    -    82   82     -      -     -     -
UNPACK_SEQUENCE        92   92   92   92+1   92+1   117+1 119+1 118+1
CALL_WITH_PAIRS        131  -    -    -      -      -     -     -
CALL                   -    131  131  171+4  171+3  53+3  52+3  50+3
CALL                   -    161  161  -      -      -     -     -
CALL_KW                -    141  141  -      -      57    55+3  53+3
KW_NAMES               -    -    -    172    172    -     -     -
RETURN_VALUE           83   83   83   83     83     36    35    33
RETURN_CONST           -    -    -    -      121    103   -     -
"""

BINARY_OPERATORS = ("+", "&", "//", "<<", "@", "*", "%", "|", "**", ">>", "-", "/", "^")
"""By the argument of BINARY_OP. The in-place forms follow in the same order, then indexing."""

# Before 3.11, each of those had an opcode of its own.
_OLD_BINARY = (23, 64, 26, 62, 16, 20, 22, 66, 19, 63, 24, 27, 65)
_OLD_IN_PLACE = (55, 77, 28, 75, 17, 57, 59, 79, 67, 76, 56, 29, 78)

_VERSIONS: Mapping[Layout, tuple[int, ...]] = {
    "3.5": (5, 6),
    "3.8": (8,),
    "3.11": (11, 12, 13, 14, 15),
}
_FIRST_WITH_ARGUMENT = 90


class Instruction(NamedTuple):
    name: str
    argument: int


class _Opcode(NamedTuple):
    name: str
    caches: int = 0
    fixed_argument: int | None = None


def decode(code: Code) -> tuple[int, list[Instruction]]:
    """The minor version of a Python that could have written the code, and its instructions.

    A file does not name the version. Two that fit in every opcode and cache agree on the meaning.
    """
    for version in _VERSIONS[code.layout]:
        try:
            instructions = list(_instructions(code.bytecode, version))
        except LookupError:
            continue
        names = [instruction.name for instruction in instructions]
        preamble = bool(code.free_variables) + len(code.cell_variables)
        starts = version < 11 or names[preamble:][:1] == ["RESUME"]
        if starts and names and names[-1].startswith("RETURN"):
            return version, instructions
    raise UnsupportedError(
        "it is not straight-line code of Python 3.5 to 3.15: if, for, comprehensions, dictionaries "
        "and starred arguments are not read"
    )


def _instructions(bytecode: bytes, version: int) -> Iterator[Instruction]:
    """Raises `LookupError` where the bytes do not fit the version."""
    position = extension = 0
    while position < len(bytecode):
        opcode = _opcodes(version)[bytecode[position]]
        width = 1 if version > 5 else 2 * (bytecode[position] >= _FIRST_WITH_ARGUMENT)
        end = position + 1 + width
        argument = extension | int.from_bytes(bytecode[position + 1 : end], "little")
        position = end + 2 * opcode.caches
        if position > len(bytecode) or any(bytecode[end:position]) or argument >> 32:
            raise LookupError
        if opcode.name == "EXTENDED_ARG":
            extension = argument << (8 * width)
        else:
            extension = 0
            fixed = opcode.fixed_argument
            yield Instruction(opcode.name, argument if fixed is None else fixed)


@cache
def _opcodes(version: int) -> dict[int, _Opcode]:
    heading, *rows = (line.split() for line in _OPCODES.strip().splitlines())
    column = heading.index(str(version))
    table = {}
    for name, *cells in rows:
        number, _, caches = cells[column].partition("+")
        if number != "-":
            table[int(number)] = _Opcode(name, int(caches or 0))
    if version < 11:
        for argument, old in enumerate(_OLD_BINARY + _OLD_IN_PLACE):
            table[old] = _Opcode("BINARY_OP", 0, argument)
    return table
