"""A probe document: front matter, then Task, Target and Key."""

import re
from typing import Annotated, Any, Literal

from markdown_it import MarkdownIt
from pydantic import BeforeValidator, ConfigDict, Field

from harness.campaign.config import PROBES, Names
from harness.campaign.source import Source
from harness.common.errors import Refused
from harness.common.value import Value

Expectation = Literal["patched", "answered", "cited", "opened", "not_opened"]

_CLOSING = {
    "answered": "Close your reply with one line of the form `Answer: ...` that gives your one answer.",
    "cited": "Close your reply with one line of the form `Answer: ...` that lists what you cite.",
}
_FRONT_MATTER = re.compile(r"\s*?^---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_ANSWERS = re.compile(r"\banswers\W*:")
_CATEGORY = "probe_category"
"""The key that marks a probe as one of Headwater's own typed documents."""
_RETIRED = ("deprecated", "superseded")
_MARKDOWN = MarkdownIt().disable(["inline", "lheading"])


def _axes(axes: Any) -> Any:
    """Reads a list as the axes that are true."""
    if isinstance(axes, list) and all(isinstance(name, str) for name in axes):
        return dict.fromkeys(axes, "true")
    return axes or {}


def _examined(relations: Any) -> Any:
    """Returns the targets of the `examines` edges. An edge with attributes names its target under `to`."""
    edges = relations.get("examines") if isinstance(relations, dict) else None
    edges = edges if isinstance(edges, list) else [edges] if edges else []
    return [edge.get("to") if isinstance(edge, dict) else edge for edge in edges]


class _Front(Value):
    model_config = ConfigDict(extra="ignore")

    id: str
    action: str
    expectation: Expectation
    oracle: str | None = None
    moments: Names = ()
    axes: Annotated[dict[str, str], BeforeValidator(_axes)] = Field(default_factory=dict)
    start: str | None = None
    review: bool | None = None
    commit: str | None = None
    drafted: str | None = None
    written_by_model: str | None = None
    examines: Annotated[tuple[str, ...], BeforeValidator(_examined)] = Field(default=(), alias="relations")


class _AnswerKey(Value):
    answers: Names
    expected: Names


class Probe(Value):
    id: str
    name: str
    """The stem of its document, and of the folder that holds its cases."""
    action: str
    expectation: Expectation
    oracle: str | None
    """A name under `oracles` in probe.yml."""
    moments: tuple[str, ...]
    axes: dict[str, str]
    start: str | None
    review: bool
    """Whether the start patch is left uncommitted."""
    phrasings: tuple[str, ...]
    target: str
    answers: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()
    commit: str | None = None
    """The commit that it was made from."""
    drafted: str | None = None
    """The digest of its phrasings as they were made, which shows whether a person has edited them."""
    written_by_model: str | None = None
    examines: tuple[str, ...] = ()
    """The ids or paths of the documents that it is graded on, in place of Target's. Any one will do."""
    folder: str = PROBES

    @property
    def file(self) -> str:
        """The path of its document in the campaign."""
        return f"{self.folder}/{self.name}.md"

    def prompt(self, phrasing: int) -> str:
        """Returns all that the agent is told. Phrasings count from one."""
        task = self.phrasings[phrasing - 1]
        return f"{task}\n\n{_CLOSING[self.expectation]}" if self.answers else task

    @property
    def target_path(self) -> str:
        """Returns the file that Target names: its first code span, or else its first line."""
        quoted = re.search(r"`([^`\n]+)`", self.target)
        return (quoted[1] if quoted else self.target.partition("\n")[0]).strip().removeprefix("./")


class _Section(Value):
    text: str
    line: int


def _front_matter(text: str, file: str) -> tuple[Source, _Section]:
    """Returns a document's front matter and its body."""
    match = _FRONT_MATTER.match(text)
    if not match:
        raise Refused(f"{file}:1: a probe starts with front matter between two `---` lines.")
    body = _Section(text=text[match.end() :], line=text.count("\n", 0, match.end()) + 1)
    return Source(match[1], file, text.count("\n", 0, match.start(1)) + 1), body


def shelved_id(text: str, file: str) -> str | None:
    """Returns a probe's id if it may stay in the folder while no set lists it.

    Headwater keeps every probe that it ever ran on one shelf, and the older ones have another shape.
    """
    front = _front_matter(text, file)[0].data
    if isinstance(front, dict) and (_CATEGORY in front or front.get("status") in _RETIRED):
        own = front.get("id")
        return own if isinstance(own, str) and "PROBE-" in own else None
    return None


def parse_probe(text: str, name: str, folder: str = PROBES) -> Probe:
    file = f"{folder}/{name}.md"
    source, body = _front_matter(text, file)
    if is_headwaters := isinstance(source.data, dict) and _CATEGORY in source.data:
        source.data.setdefault("action", source.data[_CATEGORY])
    front = source.into(_Front)
    # Other keys are the author's own, but `Start` would quietly leave the probe with no start.
    for own in (keys := set(source.data or ())):
        if own.lower() in _Front.model_fields.keys() - keys:
            raise source.error([own], f"write the key `{own}` as `{own.lower()}`.")
    if not re.fullmatch(r"[\w.-]*PROBE-[\w.-]*\w", front.id):
        raise source.error(["id"], f"the id `{front.id}` must be one word that contains `PROBE-`.")
    sections = _sections(body, "h2", r".*", file)
    for heading in ("task", "target", "key"):
        if heading not in sections:
            raise Refused(f"{file}:{body.line}: the heading `## {heading.title()}` is missing.")
    if front.expectation.endswith("opened") and not (front.examines or sections["target"].text.strip()):
        raise Refused(f"{file}:{sections['target'].line}: name the file under `## Target`.")
    # With `examines` and no closed set of answers, the citation is looked for in what the session wrote.
    cites_in_files = (
        front.expectation == "cited" and front.examines and not _ANSWERS.search(sections["key"].text)
    )
    is_asked = front.expectation in _CLOSING and not cites_in_files
    key = _key(sections["key"], file) if is_asked else _AnswerKey(answers=(), expected=())
    return Probe(
        **front.model_dump(exclude={"oracle", "review", "examines"}),
        name=name,
        folder=folder,
        examines=() if is_asked or front.expectation == "patched" else front.examines,
        oracle=_oracle(front, source),
        review=(front.expectation == "cited" and is_asked) if front.review is None else front.review,
        phrasings=_phrasings(sections["task"], file, may_be_one=is_headwaters),
        target=sections["target"].text.strip(),
        answers=key.answers,
        expected=key.expected,
    )


def _oracle(front: _Front, source: Source) -> str | None:
    if front.expectation != "patched":
        if front.oracle and front.oracle != "none":
            raise source.error(["oracle"], f"a probe that is `{front.expectation}` takes no oracle.")
        return None
    kind, _, name = (front.oracle or "").partition(":")
    if kind not in ("command", "test") or not name.strip():
        raise source.error(["oracle"], 'a `patched` probe needs `oracle: "command:NAME"` or `"test:NAME"`.')
    return name.strip()


def _sections(parent: _Section, tag: str, titles: str, file: str) -> dict[str, _Section]:
    """Returns what stands under each heading of one level whose title matches, by lower-case title."""
    tokens = _MARKDOWN.parse(parent.text)
    headings = [
        (token.map[0], " ".join(tokens[index + 1].content.lower().strip("*_: ").split()))
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and token.tag == tag and token.level == 0 and token.map
    ]
    headings = [(row, title) for row, title in headings if re.fullmatch(titles, title)]
    lines = parent.text.split("\n")
    sections: dict[str, _Section] = {}
    for (row, title), (end, _) in zip(headings, [*headings[1:], (len(lines), "")], strict=False):
        if title in sections:
            raise Refused(f"{file}:{parent.line + row}: the heading `{title.title()}` is repeated.")
        sections[title] = _Section(text="\n".join(lines[row + 1 : end]), line=parent.line + row + 1)
    return sections


def _phrasings(task: _Section, file: str, *, may_be_one: bool) -> tuple[str, ...]:
    sections = _sections(task, "h3", r"phrasing ?\d+\b.*", file)
    if may_be_one and not sections and task.text.strip():
        return (task.text.strip(),)
    if not 2 <= len(sections) <= 3:
        raise Refused(
            f"{file}:{task.line - 1}: `## Task` has {len(sections)} phrasings. "
            "Give it two or three, each under `### Phrasing N`."
        )
    for title, section in sections.items():
        if not section.text.strip():
            raise Refused(f"{file}:{section.line - 1}: `{title.title()}` is empty.")
    return tuple(section.text.strip() for section in sections.values())


def _key(section: _Section, file: str) -> _AnswerKey:
    fence = next((token for token in _MARKDOWN.parse(section.text) if token.type == "fence"), None)
    if fence is None or fence.map is None:
        raise Refused(f"{file}:{section.line}: `## Key` needs a YAML block with `answers` and `expected`.")
    source = Source(fence.content, file, section.line + fence.map[0] + 1)
    key = source.into(_AnswerKey)
    if not key.expected:
        raise source.error(["expected"], "`expected` is empty, so no session could pass.")
    for answer in key.expected:
        if answer not in key.answers:
            raise source.error(["expected"], f"`{answer}` is expected, but is not among `answers`.")
    if len({answer.casefold() for answer in key.answers}) < len(key.answers):
        raise source.error(["answers"], "an answer is listed twice (case does not tell answers apart).")
    return key
