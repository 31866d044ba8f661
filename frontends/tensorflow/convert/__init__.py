"""What an op's converter sees, and the table of converters."""
