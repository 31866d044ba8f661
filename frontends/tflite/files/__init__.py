"""From the bytes of a file to records. Every offset, length and index is checked here."""
