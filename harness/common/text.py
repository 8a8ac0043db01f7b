"""Small pieces of English for messages, and the matching of text whatever its case or typography."""

import difflib
import html
import re
import unicodedata
from collections.abc import Iterable

TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2212", "-")
    | dict.fromkeys("\u2013\u2015", "\u2014")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff\ufe0f`", "")
    | {"\u3002": ". ", "\u3001": ", "}
)
"""A table for `str.translate` that leaves one kind of hyphen, dash and quote, and no invisible character."""

_UNSEEN = str.maketrans({"\u2014": "-", "*": "", "\\": ""})
_DECLARED_ID = re.compile(r"\A---\s*\n(?:(?!---).*\n)*?id:[ \t]*[\"']?([\w.-]+)")


def some(items: Iterable[str], most: int = 5, separator: str = ", ") -> str:
    """Lists the first few items and counts the rest, as in "a, b and 3 more"."""
    listed = list(items)
    return separator.join(listed[:most]) + (
        f"{separator.lstrip(',;')}and {len(listed) - most:,} more" if len(listed) > most else ""
    )


def joined(items: Iterable[str], most: int = 3) -> str:
    """Lists items for a sentence, as in "a, b and c". Past `most`, it counts the rest."""
    listed = list(items)
    if not 1 < len(listed) <= most:
        return some(listed, most - 1 if len(listed) > most else most)
    return f"{', '.join(listed[:-1])} and {listed[-1]}"


def capitalized(text: str) -> str:
    """Raises the first letter, and leaves the case of the names after it."""
    return text[:1].upper() + text[1:]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def nearest(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that points from a wrong name to the right ones."""
    names = list(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Known: {', '.join(names[:20])}." if names else "There are none."


def once(items: Iterable[str]) -> list[str]:
    """Returns the items in order, without repeats."""
    return list(dict.fromkeys(items))


def plain(text: str) -> str:
    """Returns a text as a person reads it: without case, line breaks, emphasis or typography."""
    text = re.sub(r"(?m)^[ \t]*>+", " ", unicodedata.normalize("NFKC", html.unescape(text)))
    return " ".join(text.casefold().translate(TYPOGRAPHY).translate(_UNSEEN).split())


def occurrences(string: str, plain_text: str) -> int:
    """Counts whole-token matches: DR-001 is not in DR-0012, nor `4 days` in `14 days` or `1.4 days`."""
    wanted = plain(string)
    if not wanted or wanted not in plain_text:
        return 0
    before = r"(?<![a-z0-9])" * wanted[0].isalnum() + r"(?<!\d[.,])" * wanted[0].isdigit()
    after = r"(?![a-z0-9])" * wanted[-1].isalnum() + r"(?![.,]\d)" * wanted[-1].isdigit()
    return len(re.findall(before + re.escape(wanted) + after, plain_text))


def declared_id(document: bytes) -> str:
    """Returns the id in a document's front matter, or an empty one."""
    found = _DECLARED_ID.match(document[:2000].decode("utf-8-sig", errors="replace"))
    return found[1] if found else ""
