"""Writes a probe's task: what is wanted, the cases that must work, and the interface that the tests use."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.authoring.mine.description import cleaned, content_words, describe
from harness.authoring.mine.fix import Fix
from harness.checks.fairness import is_stated
from harness.checks.needs import HeldPart, Need, unescaped
from harness.common.text import once

_ASSERTS = re.compile(rb"assert|expect|want|match ?=|raises|throws|Equal")
_COMPLAINS = re.compile(rb"\b[tb]\.(Error|Fatal|Log|Skip)")
_RAISES = re.compile(rb"(?:raises|warns|assertRaises\w*|assertWarns\w*)\(\s*(?:\w+\.)*(\w+)")
_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z\d])(?=[A-Z][a-z])|_+")
_LONGEST_DOCUMENTATION = 700
_LONGEST_TEXT = 160
_UNSAID = "Change the code so that it does what follows."
_TITLES = (
    "Provide this interface:",
    "These cases must work:",
    "Use these exact texts and numbers where they apply, as in messages, options and output:",
)


@dataclass(frozen=True)
class MinedTask:
    description: str
    """What is wanted, in its authors' words."""
    specification: str
    """The interface that the tests use, the cases that they try, and the exact texts that they look for."""
    texts: int = 0

    @classmethod
    def of(cls, phrasing: str) -> "MinedTask":
        """Takes apart a phrasing that `phrasings` made."""
        start = min(
            (at for title in _TITLES if (at := phrasing.find(f"{title}\n")) >= 0), default=len(phrasing)
        )
        return cls(phrasing[:start].strip(), phrasing[start:])

    def phrasings(self, first: str | None = None, second: str | None = None) -> tuple[str, str]:
        """Returns two phrasings with the specification. By default, both are made of the description."""
        description = self.description or _UNSAID
        openings = (
            first or description,
            second
            or f"Please make the change that this note asks for, and keep the rest working.\n\n{description}",
        )
        one, other = (f"{opening}\n\n{self.specification}".strip() for opening in openings)
        return one, other


def allowed_names(fix: Fix) -> set[str]:
    """Returns the names that a task may use although the fix brings them: those that its tests have too."""
    return {word for part in fix.parts for token in part.tokens for word in re.findall(r"\w+", token.text)}


def write_task(fix: Fix, telling: Sequence[HeldPart]) -> MinedTask:
    """`telling` are the changed tests that fail without the fix."""
    solution, allowed = fix.solution, allowed_names(fix)
    needs = [need for part in fix.parts for need in solution.needs(part)]
    needs += [need for part in telling for need in solution.strings(part, only_new=False)]
    description = describe(fix, allowed)
    interface = once(_interface(fix, need, allowed) for need in needs if need.kind in ("interface", "file"))
    told = "\n".join([description, *interface])
    names = once(f"`{need.key}`" for need in needs if need.kind == "name" and not is_stated(need, told))
    texts = [_quoted(need) for need in needs if need.kind == "string"]
    texts += (
        [_code(text) for part in telling for text in _expected(fix, part)] if solution.new_strings else []
    )
    texts = [
        text
        for text in once(texts)
        if not any(text != other and text.strip("` ") in other for other in texts)
    ]
    sections = (
        [*interface, *([f"The names {', '.join(names)}."] if names else [])],
        once(filter(None, (_case(fix, part, allowed) for part in telling))),
        texts,
    )
    lists = (
        "\n".join([title, "", *(f"- {item}" for item in items)])
        for title, items in zip(_TITLES, sections, strict=True)
        if items
    )
    return MinedTask(description, "\n\n".join(lists), len(texts))


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall(r"`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _quoted(need: Need) -> str:
    return _code(need.text if len(need.text) <= _LONGEST_TEXT else need.key)


def _interface(fix: Fix, need: Need, allowed: set[str]) -> str:
    if not (each := need.definition):
        return f"The file `{need.path}`."
    header = re.sub(r"(?<=[(\[]) |,? (?=[)\]])", "", " ".join(each.header.split()))
    place = f"In `{need.path}`" + (f", in `{'.'.join(each.owners)}`" if each.owners else "")
    exporters = [
        path
        for path, token in fix.solution.added
        if token.text == each.name
        and path != need.path
        and re.search(r"(^|/)(__init__\.py|index\.\w+|lib\.rs)$", path)
    ]
    exported = "".join(f", and offered by `{path}`" for path in once(exporters))
    # Of a definition that was there before, only what its documentation gained is news.
    before = fix.start[need.path].text if need.path in fix.start else ""
    news = [
        block
        for block in each.documentation.split("\n\n")
        if not all(line.strip() in before for line in block.splitlines())
    ]
    lines = (
        "\n\n".join(news)
        if f"{each.name}" not in before
        else "\n".join(line for block in news for line in block.splitlines() if line.strip() not in before)
    )
    documentation = " ".join(
        cleaned(re.sub(r"(?ms)^```.*?^```$", "", lines), fix, allowed | set(each.parameters))
    )
    return f"{place}{exported}: {_code(header)}. {_shortened(documentation)}".strip()


def _shortened(documentation: str) -> str:
    return textwrap.shorten(documentation, _LONGEST_DOCUMENTATION, placeholder=" …")


def _case(fix: Fix, part: HeldPart, allowed: set[str]) -> str:
    """Returns a test's name as words, with its documentation and the errors that it expects of the fix."""
    assert part.definition is not None
    name = part.definition.name
    if re.fullmatch(r"\w+", name):
        words = _BETWEEN_WORDS.split(re.sub(r"^(test|Test|Example)_*", "", name))
        name = " ".join(word if word.isupper() else word.lower() for word in words if word)
    # What follows a test's summary tends to explain the cause, which a session should find by itself.
    said = " ".join(cleaned(part.definition.documentation.strip().partition("\n\n")[0], fix, allowed))
    errors = once(
        error.decode() for error in _RAISES.findall(part.data) if error.decode() in fix.solution.added_names
    )
    sentences = [
        f"{name[:1].upper()}{name[1:]}." if content_words(name) else "",
        _shortened(said),
        f"Expect {', '.join(f'`{error}`' for error in errors)}." if errors else "",
    ]
    return " ".join(filter(None, sentences))


def _expected(fix: Fix, part: HeldPart) -> Iterator[str]:
    """Yields the texts that a test asserts, and that come neither from its own input nor from the start."""
    asserted = [token for token in part.added if token.is_string and _ASSERTS.search(part.line(token))]
    given = "\n".join(token.text for token in part.tokens if token.is_string and token not in asserted)
    known = fix.start[part.path].text if part.path in fix.start else ""
    for token in asserted:
        is_message = re.search(r"%[+#]?[vqsdT]|\{\w*(:\??)?\}", token.text) or _COMPLAINS.search(
            part.line(token)
        )
        if (
            not is_message
            and not part.lists_names(token)
            and token.text not in given
            and token.text not in known
            and not fix.solution.is_in_start(token.text)
        ):
            lines = (line.strip() for line in unescaped(token.text).splitlines())
            yield from (
                line
                for line in lines
                if 3 <= len(line) <= _LONGEST_TEXT and re.search(r"[A-Za-z]", line) and line not in known
            )
