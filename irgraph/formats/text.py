"""From bytes to text."""

from json import detect_encoding


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return data.decode(detect_encoding(data), errors)
