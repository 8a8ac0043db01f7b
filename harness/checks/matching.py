"""Finds a string in a text as a person would, whatever its case, line breaks or typography."""

import html
import re
import unicodedata

from harness.common.text import TYPOGRAPHY

_UNSEEN = str.maketrans({"\u2014": "-", "*": "", "\\": ""})


def plain(text: str) -> str:
    """As a person reads it: without case, line breaks, emphasis or typography."""
    text = re.sub(r"(?m)^[ \t]*>+", " ", unicodedata.normalize("NFKC", html.unescape(text)))
    return " ".join(text.casefold().translate(TYPOGRAPHY).translate(_UNSEEN).split())


def occurrences(string: str, plain_text: str) -> int:
    """As a whole token: DR-001 is not in DR-0012, nor `4 days` in `14 days` or `1.4 days`."""
    wanted = plain(string)
    if not wanted or wanted not in plain_text:
        return 0
    before = r"(?<![a-z0-9])" * wanted[0].isalnum() + r"(?<!\d[.,])" * wanted[0].isdigit()
    after = r"(?![a-z0-9])" * wanted[-1].isalnum() + r"(?![.,]\d)" * wanted[-1].isdigit()
    return len(re.findall(before + re.escape(wanted) + after, plain_text))
