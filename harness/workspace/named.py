"""Finds the scripts and documents outside a skill's folder that its text sends the agent to."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from harness.campaign.tree import Tree, follow, is_under
from harness.common.text import once
from harness.workspace.layout import Layout, Part
from harness.workspace.paths import is_among_tests, is_document
from harness.workspace.programs import in_tree, is_project_code, is_script, read_command, serves_the_project

_PATH = re.compile(r"[\w.-]+(?:/[\w.-]+)*")
_CODE = re.compile(r"^\s*(?:```|~~~).*?$(.*?)^\s*(?:```|~~~)|`([^`\n]+)`", re.DOTALL | re.MULTILINE)
_TOOLS = re.compile(r"(.*/)?\.?(scripts?|tools?|tooling|hack|dev|ci)/.*|.*\.(ba)?sh")
# Nearly every change of the code comes with a change of these.
_THE_PROJECTS = re.compile(r"(.*/)?(README|CHANGE|HISTORY|NEWS|RELEASE|TODO)[^/]*", re.IGNORECASE)


def named_by(tree: Tree, layout: Layout, parts: Iterable[Part]) -> Iterator[str]:
    """Yields the scripts that the parts name, and the documents that all but memory files name.

    A memory file is a map of the project, so it may name any document.
    """
    for part in parts:
        yield from scripts_of(tree, layout, part)
        if part.kind != "memory file":
            documents = filter(is_document, _paths_in(tree, part, _text_of(tree, layout, part)))
            yield from (p for p in documents if not _THE_PROJECTS.fullmatch(p) and not is_among_tests(p))


def scripts_of(tree: Tree, layout: Layout, part: Part) -> Iterator[str]:
    """Yields the scripts that a part has the agent run, and their helpers, but not the code to work on."""
    text = _text_of(tree, layout, part)
    for path in _paths_in(tree, part, text):
        if not is_script(path, tree[path]) or is_under(path, [part.home]) or _is_the_projects(tree, path):
            continue
        if part.kind == "memory file" and serves_the_project(tree, layout, path):
            continue
        if _TOOLS.fullmatch(path) or (
            _is_run(tree, layout, text, path) and not _is_imported(tree, layout, path)
        ):
            home = posixpath.dirname(path) or path
            files = read_command(tree, layout, path).files
            yield from (each for each in files if is_under(each, [home]) and not _is_the_projects(tree, each))


def _text_of(tree: Tree, layout: Layout, part: Part) -> str:
    """Returns a part's text, with that of the other pages in a skill's folder."""
    pages = (
        (p for p in tree if p.startswith(f"{part.home}/") and is_document(p)) if part.kind == "skill" else ()
    )
    return in_tree("\n".join((part.body, *(tree[path].text for path in pages))), layout.places(None))


def _paths_in(tree: Tree, part: Part, text: str) -> list[str]:
    """Returns the files that a part's text names, by a path from the root or from its own folder."""
    here = posixpath.dirname(part.path)
    found = []
    modules = (f"{name.replace('.', '/')}.py" for name in re.findall(r" -m ([\w.]+\w)", text))
    for word in once([*(word.rstrip(".") for word in _PATH.findall(text)), *modules]):
        if "/" in word or "." in word:
            # The first step of a path is often a variable.
            names = [word, word.partition("/")[2]] if re.match(r"[A-Z_]+/", word) else [word]
            found += [posixpath.normpath(posixpath.join(at, name)) for name in names for at in ("", here)]
    return once(real for path in found if path in tree and (real := follow(tree, path)) in tree)


def _is_the_projects(tree: Tree, path: str) -> bool:
    return is_among_tests(path) or (is_project_code(tree, path) and not re.match(r"(scripts?|tools?)/", path))


def _is_run(tree: Tree, layout: Layout, text: str, path: str) -> bool:
    """Says whether the file is run in a command. A name alone may be that of a file to edit."""
    code = (block or span for block, span in _CODE.findall(text))
    lines = (line.strip(" $") for piece in code for line in piece.splitlines() if path in line)
    return any(line != path and path in read_command(tree, layout, line).scripts for line in lines)


def _is_imported(tree: Tree, layout: Layout, path: str) -> bool:
    """Says whether the project's code, tests or manifests use a file, as they do its main program."""
    stem = posixpath.splitext(posixpath.basename(path))[0].encode(errors="surrogateescape")
    use = re.compile(
        rb"(?:import|from|require)\b.*\b%s\b|\b%s\.(?:py|[cm]?[jt]s|rb)\b" % ((re.escape(stem),) * 2)
    )
    others = (
        f for p, f in tree.items() if p != path and not is_document(p) and not is_under(p, layout.ROOTS)
    )
    return any(stem in file.data and use.search(file.data) for file in others)
