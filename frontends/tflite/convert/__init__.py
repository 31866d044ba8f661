"""What an operator's converter sees, and the table of converters."""
