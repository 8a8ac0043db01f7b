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
import hashlib
import json
import posixpath
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

LOCK = ".headwater/taxonomy.lock"
ENGINE_SECONDS = 60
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
    import yaml

    return yaml.safe_load(source)


def under(path: str, place: str) -> bool:
    place = posixpath.normpath(place)
    return place in (".", path) or path.startswith(place + "/")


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
    return list(json.loads(engine("check", "--json", root=root))["findings"])


findings = cache(check)


def describe(finding: Finding) -> str:
    escaped = "" if finding["escape"] == "none" else " (escaped, not repaired)"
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

    @property
    def titles(self) -> list[str]:
        headings = [words for tag, words, _, _ in self.sections if tag == "h1"]
        return [str(title) for title in [self.facets.get("title"), *headings[:1]] if title]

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
        """What the document's own edges point at."""
        edges = [edge for edge in _explain(self.path).get("related", []) if not edge["inbound"]]
        return [target for edge in edges if relation in ("*", edge["relation"]) for target in edge["targets"]]


_explained: dict[str, dict[str, Any]] = {}


def _explain(name: str) -> dict[str, Any]:
    if name not in _explained:
        # A name can come from the session, and must not be taken for an option.
        require(not name.startswith("-"), f"{name} is not a document")
        facts = json.loads(engine("explain", name, "--json"))
        _explained[name] = _explained[facts["path"]] = facts
    return _explained[name]


def document(name: str) -> Document:
    """The file with that path or identifier."""
    return Document(posixpath.normpath(name) if name.endswith(".md") else _explain(name)["path"])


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
    return bool(set(map(_plain, doc.targets(relation))) & set(_choices(targets)))


def _has_facet(doc: Document, value: str) -> bool:
    name, _, wanted = value.partition(" ")
    found = doc.facets.get(name)
    values = [
        _plain(str(item)) for item in (found if isinstance(found, list) else [found]) if item is not None
    ]
    return any(item in _choices(wanted) if wanted else item for item in values)


CLAIMS: dict[str, Callable[[Document, str], bool]] = {
    "edge": _has_edge,
    "edge-not": lambda doc, value: not _has_edge(doc, value),
    "governs": lambda doc, value: any(
        under(value, t) or fnmatchcase(value, t) for t in doc.targets("governs")
    ),
    "status": lambda doc, value: _has_facet(doc, f"status {value}"),
    "facet": _has_facet,
    "kind": lambda doc, value: doc.fact("kind") in value.split(" | "),
    "path": lambda doc, value: doc.fact("path") in value.split(" | "),
    "summary": lambda doc, value: _says(doc.fact("summary"), value),
    "summary-any": lambda doc, value: _says(doc.fact("summary"), value),
    "summary-not": lambda doc, value: not _says(doc.fact("summary"), value),
    "body": lambda doc, value: _says(doc.text, value),
    "body-any": lambda doc, value: _says(doc.text, value),
    "body-not": lambda doc, value: not _says(doc.text, value),
    "section": lambda doc, value: any(_plain(s[1]) in _choices(value) and s[3].strip() for s in doc.sections),
    "link": lambda doc, value: any(path in doc.links() for path in value.split(" | ")),
    "link-not": lambda doc, value: not any(path in doc.links(True) for path in value.split(" | ")),
}


def assert_claim(doc: Document, claim: str, value: str) -> None:
    require(CLAIMS[claim](doc, value), f"{doc.path} does not meet `{claim}: {value}`")


# The options that every oracle over a tree takes.


def pair(value: str) -> tuple[str, str]:
    first, second = value.split(maxsplit=1)
    return first, second


def expectation(value: str) -> tuple[str, str, str]:
    match = re.fullmatch(rf"(.+?) ({'|'.join(CLAIMS)}): +(\S.*)", value)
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


def counted(args: Args, place: str, severities: Sequence[str] = ("error",)) -> list[Finding]:
    """The findings at a place. An escape hides one only if the starting tree had that escape."""
    return [
        finding
        for finding in findings()
        if finding["severity"] in severities and under(finding.get("path") or "", place)
        if finding["escape"] == "none" or (finding.get("path"), finding["rule"]) not in args.escaped
    ]


def _verify_files(args: Args) -> None:
    for path in args.absent:
        # Git keeps no empty folder, and Python's cache is nobody's work.
        left = [name for folder, _, names in os.walk(path) if "__pycache__" not in folder for name in names]
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        require(not (left if is_folder else os.path.lexists(path)), f"{path} still exists")
    for path, digest in args.unchanged:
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
        drift = ", ".join(
            key or "its root" for key in _drift(args.rules, parse_yaml(read(LOCK)), "", args.may_change)
        )
        require(not drift, f"the lock was changed at {drift}")
        engine("taxonomy", "resolve", "--check")
    for place in places:
        is_identifier = re.fullmatch(r"[A-Z][A-Z-]*-\d+", place)
        path = document(place).path if is_identifier else place
        require(
            os.path.isfile(path) or (os.path.isdir(path) and not os.path.islink(path)), f"{path} is missing"
        )
        for finding in counted(args, path):
            raise FailError(describe(finding))
    for name, claim, value in args.expect:
        if new:
            name = name.replace("@new", new.path)
            value = value.replace("@new", new.path if claim.startswith("link") else new.fact("id"))
        assert_claim(document(name), claim, value)
