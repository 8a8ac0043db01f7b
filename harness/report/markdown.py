"""Blocks as GitHub's Markdown, for a comment on a pull request."""

import re
from collections.abc import Iterable

from harness.report.blocks import Block, Bullets, Heading, Paragraph, Table, Tone, Verbatim, flattened
from harness.report.text import printable

MOST_CHARACTERS = 60_000
"""GitHub refuses a comment of more than 65,536."""
_CUT = "The rest was cut to fit a comment. `headwater probe report --html FILE` has all of it."
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?!\d)")
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")
# GitHub finds mentions, references, emoji and addresses after it has read the escapes.
_LINKED = re.compile(r"(?i)@|#(?=\d)|\bgh-(?=\d)|:(?=[\w/+-])|\bwww(?=\.)")
_WORD_JOINER = "\u2060"


def markdown(blocks: Iterable[Block]) -> str:
    text = "\n\n".join(map(_block, blocks))
    if len(text) > MOST_CHARACTERS:
        text = text[:MOST_CHARACTERS].rpartition("\n")[0] + f"\n\n{_CUT}"
    return f"{text}\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {_escaped(text)}"
        case Paragraph(text, tone):
            return _toned(text, tone)
        case Verbatim(text):
            # Indented, since a fence can be closed from inside or cut off. The comment ends a list above it.
            return "<!-- -->\n\n" + "\n".join(f"    {line}" for line in printable(text).split("\n"))
        case Bullets(items):
            return "\n".join(f"{'  ' * depth}- {_toned(i.text, i.tone)}" for depth, i in flattened(items))
        case Table(header, rows, numeric):
            rule = ["--:" if index in numeric else "---" for index in range(len(header))]
            lines = [map(_cell, header), rule, *(map(_cell, row) for row in rows)]
            return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(text: str) -> str:
    return "<br>".join(map(_escaped, text.split("\n")))


def _toned(text: str, tone: Tone) -> str:
    escaped = _escaped(text)
    return f"**{escaped}**" if escaped and tone not in ("plain", "quiet") else escaped


def _escaped(text: str) -> str:
    line = _LINKED.sub(rf"\g<0>{_WORD_JOINER}", " ".join(printable(text).split()))
    return _NUMBERED.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", line))
