"""The text form of the IR. docs/ir.md gives its grammar."""
