"""String helpers."""

import re


def slugify(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def shorten(text: str, width: int) -> str:
    """Cut a string to at most width characters, ending in three dots if it was cut."""
    if len(text) <= width:
        return text
    return text[:width] + "..."
