"""The blocks that every report is made of, and their renderings for a terminal and as Markdown.

Every string is plain text. Each renderer escapes it, so a block may quote an agent or a user as it is.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from harness.common.value import Json
from harness.report.text import printable
from harness.stats.intervals import Interval

MOST_CHARACTERS = 60_000
"""The limit on Markdown. GitHub refuses a comment of more than 65,536 characters."""
_CUT = "The rest was cut to fit a comment. `headwater probe report --html FILE` has all of it."
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?!\d)")
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")
# GitHub finds mentions, references, emoji and addresses after it has read the escapes.
_LINKED = re.compile(r"(?i)@|#(?=\d)|\bgh-(?=\d)|:(?=[\w/+-])|\bwww(?=\.)")
_WORD_JOINER = "\u2060"


Tone = Literal["plain", "strong", "quiet", "good", "bad", "warning"]
"""The emphasis or colour of a text. The words must say the same without it."""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()
    """The columns, counted from zero, that are set flush right."""


@dataclass(frozen=True)
class Bullet:
    text: str
    children: Sequence["Bullet"] = ()
    tone: Tone = "plain"


@dataclass(frozen=True)
class Bullets:
    """A list, nested where its items have children."""

    items: Sequence[Bullet]


@dataclass(frozen=True)
class Verbatim:
    """Keeps its lines and spaces: a command, a diff, a message."""

    text: str


@dataclass(frozen=True)
class Mark:
    """An estimate in a chart, with its interval."""

    interval: Interval
    text: str
    tone: Tone


@dataclass(frozen=True)
class ChartRow:
    name: str
    word: str
    tone: Tone
    note: str
    passes: Mark | None
    """A difference in the pass rate."""
    cost: Mark | None
    """A ratio of costs."""


@dataclass(frozen=True)
class Chart:
    """Several layers' effects in one picture. Only the page draws it, so a table must say the same."""

    rows: Sequence[ChartRow]
    caption: str


Block = Heading | Paragraph | Table | Bullets | Verbatim

_GAP = 2
"""The spaces between two columns of a table."""
_STYLES: dict[Tone, str] = {
    "plain": "",
    "strong": "bold",
    "quiet": "dim",
    "good": "bold green",
    "bad": "bold red",
    "warning": "yellow",
}


def flattened(items: Sequence[Bullet], depth: int = 0) -> Iterator[tuple[int, Bullet]]:
    for item in items:
        yield depth, item
        yield from flattened(item.children, depth + 1)


def print_blocks(console: Console, blocks: Iterable[Block]) -> None:
    """Prints blocks, with a blank line before each heading and around each table that has none."""
    last: Block | None = None
    for block in blocks:
        apart = isinstance(block, Heading | Table) or isinstance(last, Table)
        if last and apart and (isinstance(block, Heading) or not isinstance(last, Heading)):
            console.print()
        _print(console, block)
        last = block


def _print(console: Console, block: Block) -> None:
    match block:
        case Heading(text):
            console.print(_text(text, "strong"))
        case Paragraph(text, tone):
            console.print(_text(text, tone))
        case Verbatim(text):
            console.print(_text(text), soft_wrap=True)
        case Table():
            console.print(_grid(block, console.width))
        case Bullets(items):
            for depth, item in flattened(items):
                row = Grid.grid()
                row.add_column(no_wrap=True)
                row.add_column(overflow="fold")
                row.add_row(Text(f"{'  ' * depth}- "), _text(item.text, item.tone))
                console.print(row)


def _grid(table: Table, room: int) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for index, (title, width) in enumerate(zip(table.header, _widths(table, room), strict=True)):
        justify: Literal["left", "right"] = "right" if index in table.numeric else "left"
        # Folded, since an ellipsis could hide a digit.
        grid.add_column(_text(title), justify=justify, overflow="fold", width=width)
    for row in table.rows:
        grid.add_row(*map(_text, row))
    return grid


def _widths(table: Table, room: int) -> list[int]:
    """Wraps headers first, then cells at their spaces, and breaks a word only when that is not enough."""

    def widest(texts: Iterable[str], at: str | None) -> int:
        return min(room, max([1, *(cell_len(part) for text in texts for part in printable(text).split(at))]))

    columns = list(zip(table.header, *table.rows, strict=True))
    widths = [widest(column, "\n") for column in columns]
    words = [widest(column, None) for column in columns]
    cells = [max(word, widest(column[1:], "\n")) for word, column in zip(words, columns, strict=True)]
    for floors in (cells, words, [1] * len(columns)):
        while sum(widths) + _GAP * (len(widths) - 1) > room and widths != floors:
            widths[max(range(len(widths)), key=lambda index: widths[index] - floors[index])] -= 1
    return widths


def _text(text: str, tone: Tone = "plain") -> Text:
    return Text(printable(text), style=_STYLES[tone])


class Printable(Protocol):
    """A result that a command can print as text or as JSON."""

    def blocks(self) -> Sequence[Block]: ...

    def as_json(self) -> Json: ...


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
