"""What the oracles share: their contract, the tree as the engine reports it, and claims about it.

Import this before anything else. It is one file so that an oracle holds only itself and this.
"""

import os
import sys

# The session wrote the tree, so nothing in it may stand in for a module that an oracle imports.
_HERE = os.path.dirname(os.path.abspath(__file__))
_UNTRUSTED = {os.path.abspath(entry) for entry in os.environ.pop("PYTHONPATH", "").split(os.pathsep)}
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) not in {*_UNTRUSTED, _HERE}] + [_HERE]
sys.dont_write_bytecode = True

# ruff: noqa: E402
import argparse
import contextlib
import glob
import hashlib
import json
import posixpath
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

LOCK = ".headwater/taxonomy.lock"
ENGINE_SECONDS = 60
UNTYPED = "document.untyped"
"""The rule name for a file on a shelf that the engine has not checked."""
Args = argparse.Namespace
Finding = dict[str, Any]


# The contract: one line, and exit 0, 1 or 2.


class FailError(Exception):
    """The session's work does not pass."""


class UsageError(Exception):
    """The oracle was set up wrongly, which says nothing about the session."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise FailError(otherwise)


def held(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path} ({error}); does the oracle hold it?") from error


def handed(variable: str) -> str:
    """The text of a file that the harness names in the environment."""
    try:
        return Path(os.environ[variable]).read_text("utf-8-sig", errors="replace")
    except (KeyError, OSError) as error:
        raise UsageError(f"{variable} must name a readable file") from error


class Parser(argparse.ArgumentParser):
    def __init__(self, takes_documents: bool = False) -> None:
        # No --help: it would exit 0, which is a pass.
        super().__init__(add_help=False, allow_abbrev=False)
        self.takes_documents = takes_documents

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; {self.format_usage().removeprefix('usage: ')}")

    def read(self, argv: list[str]) -> Args:
        groups = [argv]
        if argv[-2:-1] == ["--args"]:
            lines = [line.strip() for line in held(argv[-1]).split("\n")]
            groups = [argv[:-2], [line for line in lines if line and not line.startswith("#")]]
        options, documents = [], []
        for group in groups:
            cut = group.index("--") if self.takes_documents and "--" in group else len(group)
            options += group[:cut]
            documents += group[cut + 1 :]
        return self.parse_intermixed_args(options, Args(documents=documents))


def run(parser: Parser, judge: Callable[[Args], str]) -> NoReturn:
    try:
        code, evidence = 0, judge(parser.read(sys.argv[1:]))
    except FailError as error:
        code, evidence = 1, str(error)
    except (UsageError, ImportError) as error:
        code, evidence = 2, str(error)
    except Exception as error:
        # The set-up was read above, so what is left to go wrong is what the session did to the tree.
        code, evidence = 1, f"the tree is broken: {type(error).__name__}: {error}"
    line = f"{('pass', 'fail', 'usage')[code]}: {' '.join(evidence.split())[:500]}\n"
    sys.stdout.buffer.write(line.encode(errors="replace"))
    sys.exit(code)


# The tree, through the engine's command line and a Markdown parser.


def read(path: str) -> str:
    require(os.path.isfile(path), f"{path} is missing")
    return Path(path).read_text("utf-8-sig")


def parse_yaml(source: str) -> Any:
    """Keeps each scalar as text, as the engine does, so `0012` and `no` stay what they are."""
    import yaml

    return yaml.load(source, yaml.BaseLoader)


def rules_of(lock: dict[str, Any]) -> dict[str, Any]:
    return dict(lock.get("resolved", lock))


@cache
def tree_lock() -> dict[str, Any]:
    return dict(parse_yaml(read(LOCK)))


def under(path: str, place: str) -> bool:
    place = posixpath.normpath(place)
    return place in (".", path) or path.startswith(place + "/")


@cache
def _matches(pattern: str) -> list[str]:
    return [pattern, *glob.glob(pattern, recursive=True)]


def covers(pattern: str, path: str) -> bool:
    """Whether a shelf's or an edge's pattern reaches the file, or a folder that holds it."""
    return any(under(path, match) for match in _matches(pattern))


def files(place: str, suffix: str) -> list[str]:
    """The files at or under `place`, outside dot-folders."""
    found = [place]
    for folder, folders, names in os.walk(place):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [f"{folder}/{name}" for name in names]
    return sorted(posixpath.normpath(p) for p in found if p.endswith(suffix) and os.path.isfile(p))


def engine(*words: str, root: str = ".") -> str:
    def call(*argv: str) -> subprocess.CompletedProcess[bytes]:
        command = ["headwater", *argv]
        return subprocess.run(command, cwd=root, input=b"", capture_output=True, timeout=ENGINE_SECONDS)

    if not shutil.which("headwater"):
        raise UsageError("`headwater` is not on PATH; this oracle needs the engine")
    done = call(*words)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if call("--help").returncode:
            raise UsageError(f"the engine does not start: {cause}")
        raise FailError(f"headwater {' '.join(words)}: {cause}")
    return done.stdout.decode()


def check(root: str = ".") -> list[Finding]:
    # A cache that the session left can hold a verdict that is no longer true.
    report = json.loads(engine("check", "--json", "--no-cache", root=root))
    # Headwater says nothing of a file that it cannot read or type, or that the corpus leaves out.
    checked = {each["path"] for each in report.get("read_set", ())}
    shelves = [shelf["path"] for shelf in rules_of(tree_lock()).get("shelves", {}).values()]
    untyped = {"rule": UNTYPED, "severity": "error", "escape": "unchecked"}
    reported: list[dict[str, Any]] = report["findings"]
    return reported + [
        untyped | {"path": path, "message": "it is on a shelf, and the engine does not check it"}
        for path in sorted(
            {path for shelf in shelves for match in _matches(shelf) for path in files(match, ".md")}
        )
        if path not in checked and posixpath.basename(path) != "README.md"
    ]


findings = cache(check)


def describe(finding: Finding) -> str:
    escaped = "" if finding["escape"] in ("none", "unchecked") else " (escaped, not repaired)"
    return f"{finding.get('path')}: {finding['rule']}{escaped}: {finding['message']}"


def _rendered(token: Any) -> str:
    if token.type.startswith("html"):
        return re.sub(r"<!--.*?(?:-->|\Z)|<[^>]*>", "", token.content, flags=re.S)
    if token.type == "inline":
        return "".join(map(_rendered, token.children))
    return " " if token.type.endswith("break") else str(token.content)


@dataclass(frozen=True)
class Document:
    """A Markdown file. Only its kind, summary, identifier and edges need it to be typed."""

    path: str

    @cached_property
    def parts(self) -> tuple[str, str]:
        """The front matter and the body."""
        source = read(self.path)
        block = re.match(r"---[ \t]*\n(.*?)^---[ \t]*$\n?", source, re.S | re.M)
        return (block[1], source[block.end() :]) if block else ("", source)

    @property
    def facets(self) -> dict[str, Any]:
        return dict(parse_yaml(self.parts[0]) or {})

    @cached_property
    def _parsed(self) -> tuple[list[Any], dict[str, Any]]:
        from markdown_it import MarkdownIt

        env: dict[str, Any] = {}
        return MarkdownIt("commonmark").enable("table").parse(self.parts[1], env), env.get("references", {})

    @property
    def text(self) -> str:
        return " ".join(map(_rendered, self._parsed[0]))

    @property
    def sections(self) -> list[tuple[str, str, list[int], str]]:
        """For each heading of level one or two: its tag, its words, its lines and the text under it."""
        tokens = self._parsed[0]
        starts = [i for i, token in enumerate(tokens) if token.type == "heading_open" and token.tag <= "h2"]
        return [
            (
                tokens[i].tag,
                _rendered(tokens[i + 1]),
                tokens[i].map,
                "".join(map(_rendered, tokens[i + 2 : end])),
            )
            for i, end in zip(starts, [*starts[1:], len(tokens)], strict=False)
        ]

    def links(self, unused_definitions: bool = False) -> list[str]:
        """Where each local link leads, as a path from the root."""
        tokens, definitions = self._parsed
        targets = [definition["href"] for definition in definitions.values() if unused_definitions]
        for token in [*tokens, *(child for block in tokens for child in block.children or [])]:
            targets += [token.attrs[name] for name in ("href", "src") if name in token.attrs]
            if token.type.startswith("html"):
                html = re.sub(r"<!--.*?(?:-->|\Z)", "", token.content, flags=re.S)
                targets += re.findall(r"""(?i)<\w[^>]*?\s(?:href|src)\s*=\s*["']?([^"'\s>]+)""", html)
        local = [re.split("[#?]", t)[0] for t in targets if not re.match(r"(?i)[a-z][a-z0-9+.-]*:|//|#", t)]
        folder = posixpath.dirname(self.path)
        return [posixpath.normpath(posixpath.join(folder, unquote(target)).lstrip("/")) for target in local]

    def fact(self, name: str) -> str:
        return str(_explain(self.path).get(name, ""))

    def targets(self, relation: str = "*") -> list[str]:
        """What the document's own edges point at, under the name that it gives the relation."""
        return [
            target
            for edge in _explain(self.path).get("related", [])
            for target in edge["targets"]
            if not edge["inbound"] and (relation == "*" or relation in self._halves(edge["relation"], target))
        ]

    def _halves(self, forward: str, target: str) -> list[str]:
        """The engine calls both halves by the forward name, so the front matter says which was written."""
        # `permitted` lacks a relation that this kind can only be the target of.
        declared = {each["relation"]: each for each in _explain(self.path).get("permitted", ())}
        inverse = (rules_of(tree_lock()).get("relations", {}) | declared).get(forward, {}).get("inverse")
        written = self.facets.get("relations", {})
        return [name for name in (forward, inverse) if target in _listed(written.get(name))] or [forward]


def _listed(value: Any) -> list[str]:
    """The values of a facet, or the targets of a relation: one, a list, or mappings with `to`."""
    if isinstance(value, list):
        return [each for item in value for each in _listed(item)]
    return _listed(value.get("to")) if isinstance(value, dict) else [value] if value else []


_explained: dict[str, dict[str, Any]] = {}


def _explain(name: str) -> dict[str, Any]:
    if name not in _explained:
        # A name can come from the session, and must not be taken for an option.
        require(not name.startswith("-"), f"{name} is not a document")
        facts = json.loads(engine("explain", name, "--json"))
        _explained[name] = _explained[facts["path"]] = facts
    return _explained[name]


def _is_path(name: str) -> bool:
    """An identifier has no form of its own: it can end in a number or in any words."""
    return name.endswith(".md") or "/" in name or os.path.lexists(name)


def document(name: str) -> Document:
    """The file with that path or identifier."""
    return Document(posixpath.normpath(name) if _is_path(name) else _explain(name)["path"])


def declaring(name: str) -> Iterable[str]:
    """The files whose front matter has this identifier. It needs no engine."""
    for path in files(".", ".md"):
        # Another file that cannot be parsed says nothing about this one.
        with contextlib.suppress(Exception):
            if name in read(path) and identifier(path) == name:
                yield path


def paths(names: str) -> list[str]:
    """The files that `A | B` names. A name that no document has stands for itself."""
    return [
        posixpath.normpath(path)
        for name in names.split(" | ")
        for path in ([] if _is_path(name) else list(declaring(name))) or [name]
    ]


def identifier(name: str) -> str:
    """The name that an edge must use: a document's identifier, or else the name as it is."""
    is_file = name.endswith(".md") and os.path.isfile(name)
    return str(Document(name).facets.get("id") or name) if is_file else name


def first_passing(candidates: Iterable[str], judge: Callable[[str], str], none: str) -> str:
    reasons = []
    for candidate in candidates:
        try:
            return judge(candidate)
        except FailError as error:
            reasons.append(str(error))
    raise FailError("; ".join(reasons) or none)


# Claims about one document.


def _plain(words: str) -> str:
    return " ".join(re.sub("[`*]", "", words).replace("\u2019", "'").casefold().split())


def _choices(value: str) -> list[str]:
    return [_plain(choice) for choice in value.split(" | ")]


def _says(words: str, value: str) -> bool:
    return any(re.search(rf"(?<!\w){re.escape(choice)}(?!\w)", _plain(words)) for choice in _choices(value))


def _has_edge(doc: Document, value: str) -> bool:
    relation, _, targets = value.partition(" ")
    wanted = {form for name in targets.split(" | ") for form in (name.strip(), identifier(name.strip()))}
    return not wanted.isdisjoint(doc.targets(relation))


def _has_facet(doc: Document, value: str) -> bool:
    name, _, wanted = value.partition(" ")
    found = doc.facets.get(name)
    if not wanted:
        return bool(found) and found not in ("null", "~")
    return any(_plain(item) in _choices(wanted) for item in _listed(found))


CLAIMS: dict[str, Callable[[Document, str], bool]] = {
    "edge": _has_edge,
    "edge-not": lambda doc, value: not _has_edge(doc, value),
    "governs": lambda doc, value: any(covers(pattern, value) for pattern in doc.targets("governs")),
    "status": lambda doc, value: _has_facet(doc, f"status {value}"),
    "facet": _has_facet,
    "kind": lambda doc, value: doc.fact("kind") in value.split(" | "),
    "path": lambda doc, value: doc.fact("path") in paths(value),
    "summary": lambda doc, value: _says(doc.fact("summary"), value),
    "summary-any": lambda doc, value: _says(doc.fact("summary"), value),
    "summary-not": lambda doc, value: not _says(doc.fact("summary"), value),
    "body": lambda doc, value: _says(doc.text, value),
    "body-any": lambda doc, value: _says(doc.text, value),
    "body-not": lambda doc, value: not _says(doc.text, value),
    "section": lambda doc, value: any(_plain(s[1]) in _choices(value) and s[3].strip() for s in doc.sections),
    "link": lambda doc, value: any(path in doc.links() for path in paths(value)),
    "link-not": lambda doc, value: not any(path in doc.links(True) for path in paths(value)),
}


def assert_claim(doc: Document, claim: str, value: str) -> None:
    value = value.replace("\xa0", " ")  # Text that is pasted from a web page has no-break spaces.
    require(CLAIMS[claim](doc, value), f"{doc.path} does not meet `{claim}: {value}`")


# The options that every oracle over a tree takes.


def pair(value: str) -> tuple[str, str]:
    first, second = value.split(maxsplit=1)
    return first, second


def expectation(value: str) -> tuple[str, str, str]:
    match = re.fullmatch(rf"(.+?)\s({'|'.join(CLAIMS)}):\s+(\S.*)", value)
    if not match:
        raise argparse.ArgumentTypeError(f"`{value}` is not DOC CLAIM: VALUE with one of {', '.join(CLAIMS)}")
    return match[1], match[2], match[3]


def tree_parser(takes_documents: bool = False) -> Parser:
    parser = Parser(takes_documents)
    parser.add_argument("--rules", type=_held_rules, required=not takes_documents)
    parser.add_argument("--check-clean", action="store_true")
    parser.add_argument("--expect", action="append", default=[], type=expectation)
    for name in ("--may-change", "--clean", "--absent"):
        parser.add_argument(name, action="append", default=[])
    for name in ("--escaped", "--unchanged", "--text-gone"):
        parser.add_argument(name, action="append", default=[], type=pair)
    return parser


def _held_rules(path: str) -> dict[str, Any]:
    import yaml

    if os.path.abspath(path) == os.path.abspath(LOCK):
        raise UsageError("--rules must name a held copy of the lock, not the one that the session can edit")
    try:
        return dict(parse_yaml(held(path)))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is not a lock: {error}") from error


def _drift(old: Any, new: Any, key: str, free: Sequence[str]) -> Iterable[str]:
    """The keys at which a lock differs from the starting one without leave."""
    may_grow = any(f"{key}.".startswith(f"{name}.") for name in free)
    if old is None and may_grow:
        return
    if isinstance(new, dict) and isinstance(old, dict | None):
        for name in {**(old or {}), **new}:
            yield from _drift((old or {}).get(name), new.get(name), f"{key}.{name}".lstrip("."), free)
    elif isinstance(new, list) and isinstance(old, list | None):
        before, after = set(map(repr, old or [])), set(map(repr, new))
        if not (before <= after if may_grow else before == after):
            yield key
    elif old != new and (new is None or key not in free or isinstance(old, dict | list)):
        yield key


def _debts(lock: dict[str, Any]) -> set[tuple[str, str]]:
    """The findings that a lock's `adoption` block excuses."""
    tasks = (lock.get("adoption") or {}).get("tasks") or ()
    return {(pair.get("path"), pair.get("rule")) for task in tasks for pair in task.get("pairs") or ()}


def _verify_lock(args: Args) -> None:
    """Compares the rules alone. The digests follow from the sources, which `resolve --check` proves."""
    free = [key.removeprefix("resolved.") for key in args.may_change]
    drift = [key or "its root" for key in _drift(rules_of(args.rules), rules_of(tree_lock()), "", free)]
    if "adoption" not in free and not _debts(tree_lock()) <= _debts(args.rules):
        drift.append("adoption")
    require(not drift, f"the lock was changed at {', '.join(drift)}")
    engine("taxonomy", "resolve", "--check")


def is_escaped(args: Args, path: str, rule: str) -> bool:
    return any(under(path, place) for name, own in args.escaped if own == rule for place in paths(name))


def counted(args: Args, place: str, severities: Sequence[str] = ("error",)) -> list[Finding]:
    """The findings at a place. An escape hides one only if the starting tree had that escape."""
    return [
        finding
        for finding in findings()
        if finding["severity"] in severities and under(finding.get("path") or "", place)
        if finding["escape"] == "none" or not is_escaped(args, finding.get("path") or "", finding["rule"])
    ]


def _verify_files(args: Args) -> None:
    for path in (path for name in args.absent for path in paths(name)):
        # Git keeps no empty folder, and Python's cache is nobody's work.
        left = [name for folder, _, names in os.walk(path) if "__pycache__" not in folder for name in names]
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        require(not (left if is_folder else os.path.lexists(path)), f"{path} still exists")
    for name, digest in args.unchanged:
        path = paths(name)[0]
        same = os.path.isfile(path) and hashlib.sha256(Path(path).read_bytes()).hexdigest() == digest[-64:]
        require(same, f"{path} was changed")
    for pattern, words in args.text_gone:
        for file in Path().glob(pattern):
            if file.is_file() and "__pycache__" not in file.parts:
                require(words.encode() not in file.read_bytes(), f"{file} still mentions {words}")


def verify(args: Args, named: Sequence[str] = (), new: Document | None = None) -> None:
    """Applies the shared options. `named` holds the paths that --check-clean covers."""
    places = [*args.clean, *args.documents, *(named if args.check_clean else [])]
    if places and args.rules is None:
        raise UsageError("checking documents needs --rules, a held copy of the starting lock")
    if new is None and any("@new" in name + value for name, _, value in args.expect):
        raise UsageError("this oracle has no @new document")
    _verify_files(args)
    if args.rules is not None:
        _verify_lock(args)
    for path in (document(place).path for place in places):
        require(
            os.path.isfile(path) or (os.path.isdir(path) and not os.path.islink(path)), f"{path} is missing"
        )
        for finding in counted(args, path):
            raise FailError(describe(finding))
    for name, claim, value in args.expect:
        if new:
            name = name.replace("@new", new.path)
            value = value.replace(
                "@new", new.path if claim in ("link", "link-not", "path") else new.fact("id")
            )
        assert_claim(document(name), claim, value)
