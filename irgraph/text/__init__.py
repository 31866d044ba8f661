"""The text form of the IR. docs/ir.md gives its grammar."""

from irgraph.text.files import save_ir
from irgraph.text.parser import parse

__all__ = ["parse", "save_ir"]
