"""Reads commands and scripts, without running them, for the files and programs that they need."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.campaign.tree import File, Tree, follow, is_under, paths_under
from harness.common.text import once
from harness.common.value import Json
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.layout import Hook, Layout

_RUNNER = re.compile(
    r"(.*/)?(python[\d.]*|(ba|z)?sh|node|ruby|perl|deno|bun|tsx|uv|env|exec|npx|run|source)|-.*|\w+=.*|\."
)
_BUILD_FILE = re.compile(
    r"Makefile|justfile|package\.json|pyproject\.toml|tox\.ini|\.github/.*|\.pre-commit.*"
)
_SCRIPT = re.compile(r".*\.(sh|bash|cmd|py|[cm]?[jt]s|rb|pl)")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|z|da)?sh\b")
_FILE_NAME = re.compile(r"[\w.-]+(?:/[\w.-]+)*")
_IMPORT = re.compile(
    r"^\s*(?:from|import)\s+\.*([\w.]+)|(?:require\(|from )\s*['\"](\.[^'\"]+)", re.MULTILINE
)
_MODULE_FILES = ("{}", "{}.py", "{}.js", "{}.ts", "{}.mjs", "{}.cjs", "{}/__init__.py", "{}/index.js")

_NAME = r"[a-z][\w+-]*"
_HERE_DOCUMENT = re.compile(r"""<<-?\s*['"]?(\w+)['"]?.*?\n\s*\1$""", re.DOTALL | re.MULTILINE)
_NOT_COMMANDS = re.compile(
    r"""\\.|'[^']*'|"(?:\\.|\$\((?:[^()]|\([^()]*\))*\)|[^"\\])*"|(?<!\S)#[^\n]*|\[\[ .*? \]\]|\(\(.*?\)\)"""
    r"|(?<==)\([^()]*\)|^[ \t]*[\w*\"'|./-]+\)|\$\{[^{}]*\}|(?:\bin|;;)\s+\(?[^\s();]+(?: ?\| ?[^\s();]+)*\)",
    re.DOTALL | re.MULTILINE,
)
_IN_COMMAND_POSITION = re.compile(
    rf"(?:^|[;&|(`{{!]|\b(?:then|do|else|if|elif|while|until|exec|xargs)(?= ))[ \t]*(?:\w+=[^\s(`]*[ \t]+)*"
    rf"(?=({_NAME})(?:[ \t;|&)]|$))",
    re.MULTILINE,
)
_LOOKED_FOR = re.compile(
    rf"(?:command -v|(?:^|[;&|(!`]|if) *(?:which|hash|type)) +[\"']?({_NAME})(?![\w.=+-])", re.MULTILINE
)
_STARTED = re.compile(
    rf"(?:\bwhich|subprocess\.\w+|\b(?:spawn|execFile)(?:Sync)?|\bexecSync)\(\s*\[?\s*[\"'`]({_NAME})[\"'` ]"
)
_SHEBANG = re.compile(rf"#!\s*\S*/env +(?:-S +)?({_NAME})")
_FUNCTION = re.compile(r"\bfunction +([\w-]+)|([\w-]+) *\(\)")
_SHELL_WORDS = """
    alias break builtin case cd command continue declare do done echo elif else esac eval exec exit export
    false fi for function getopts hash if in let local mapfile popd printf pushd pwd read readarray readonly
    return select set shift shopt source test then time trap true type typeset ulimit umask unset until wait
    while
"""
_OTHER_SYSTEMS = "afplay cygpath gdate gsed gtimeout md5 open osascript pbcopy powershell pwsh py say where"
_NO_PROGRAMS = frozenset(f"{_SHELL_WORDS} {_OTHER_SYSTEMS}".split())


@dataclass(frozen=True)
class Command:
    """A command of a hook or a server, with what it runs from the tree."""

    text: str
    scripts: tuple[str, ...]
    """The files that it plainly runs."""
    files: Tree
    """Those, and the files that they name in turn."""

    @property
    def shell_texts(self) -> list[str]:
        own = (
            f.text for path, f in self.files.items() if path.endswith(".sh") or _SHELL_SCRIPT.match(f.text)
        )
        return [self.text, *own]

    @property
    def programs(self) -> list[str]:
        """The programs that it starts or looks for on PATH."""
        shell = "\n".join(self.shell_texts)
        found = [name for text in self.shell_texts for name in _started_by(text)]
        for file in (file for path, file in self.files.items() if is_script(path, file)):
            found += [*_SHEBANG.findall(file.text[:100]), *_STARTED.findall(file.text)]
        own = {a or b for a, b in _FUNCTION.findall(shell)}
        return once(name for name in found if name not in _NO_PROGRAMS and name not in own)


def read_command(tree: Tree, layout: Layout, text: str, root: str | None = None) -> Command:
    """Reads a shell command. `root` is the folder of the plugin or skill that it belongs to."""
    places = layout.places(root)
    words = shell_words(in_tree(text, places))
    scripts = once(_scripts(tree, words, (layout.FOLDER, *([root] if root else []))))
    # A wrapper is often given the name of the script to run beside it.
    waiting = [
        *scripts,
        *(path for script in scripts for path in _named(tree, script, " ".join(words), None)),
    ]
    files: dict[str, File] = {}
    while waiting:
        if (path := waiting.pop(0)) not in files and path in tree:
            files[path] = tree[path]
            if is_script(path, tree[path]):
                waiting += _named(tree, path, in_tree(tree[path].text, places), root)
    return Command(text, tuple(scripts), files)


def hook_command(tree: Tree, layout: Layout, hook: Hook) -> Command:
    arguments = hook.action.get("args")
    words = [hook.command, *map(str, arguments)] if isinstance(arguments, list) else None
    return read_command(tree, layout, shlex.join(words) if words else hook.command, hook.root)


def server_command(tree: Tree, layout: Layout, entry: Json, root: str | None = None) -> Command:
    words = [entry["command"], *entry.get("args", ())] if "command" in entry else []
    return read_command(tree, layout, shlex.join(map(str, words)), root)


def in_tree(text: str, places: Mapping[str, str]) -> str:
    """Returns the text with each variable that names a folder of the tree replaced by that folder."""
    names = {"PWD": ".", **places}
    text = re.sub(rf"\$\(git rev-parse --show-toplevel\)|(?<![\w./]){WORKSPACE}(?=/)", ".", text)
    pattern = rf"\$\{{({'|'.join(names)})(?::-[^}}]*)?\}}|\$({'|'.join(names)})\b"
    return re.sub(pattern, lambda match: names[match[1] or match[2]], text)


def shell_words(command: str) -> list[str]:
    lexer = shlex.shlex(command.replace("\n", "\n ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return command.split()


def without_here_documents(command: str) -> str:
    return _HERE_DOCUMENT.sub("", command)


def is_project_code(tree: Tree, path: str) -> bool:
    return path.startswith("src/") or posixpath.join(posixpath.dirname(path), "__init__.py") in tree


def serves_the_project(tree: Tree, layout: Layout, script: str) -> bool:
    """Says whether a file is the project's own code or a part of its build, and so belongs in every arm."""
    if is_under(script, [layout.FOLDER]):
        return False
    if is_project_code(tree, script):
        return True
    builds = (file for path, file in tree.items() if _BUILD_FILE.fullmatch(path))
    return script in ("gradlew", "mvnw", "manage.py") or any(script in file.text for file in builds)


def is_script(path: str, file: File) -> bool:
    return bool(_SCRIPT.fullmatch(path)) or file.data.startswith(b"#!")


def _scripts(tree: Tree, words: Sequence[str], homes: Sequence[str]) -> Iterator[str]:
    """Yields the files that a command runs, and any that it names under `homes`, but not its inputs."""
    runs = True
    for word in words:
        path = posixpath.normpath(re.sub(r"^\w+=", "", word))
        if follow(tree, path) in tree and (runs or is_under(path, homes)):
            yield from [path, follow(tree, path)] if path in tree else [follow(tree, path)]
        runs = word in (";", "&&", "||", "|", "(", "then") or (runs and bool(_RUNNER.fullmatch(word)))


def _named(tree: Tree, script: str, text: str, root: str | None) -> Iterator[str]:
    """Yields the files that a script's text names: beside it, or by a path from its plugin or the tree."""
    here = posixpath.dirname(script) or "."
    text = re.sub(r"(?m)^\s*(#|//|\* ).*", "", text)
    for word in once(_FILE_NAME.findall(text)):
        # The first step of a path is often a variable.
        for name in once((word, word.partition("/")[2])):
            folders = (here, root or here, ".") if "/" in name else (here,)
            paths = (posixpath.normpath(f"{folder}/{name}") for folder in folders)
            yield from (
                path for path in paths if path in tree and (here != "." or is_script(path, tree[path]))
            )
    for python, node in _IMPORT.findall(text):
        module = posixpath.normpath(f"{here}/{node or python.replace('.', '/')}")
        yield from filter(tree.__contains__, (form.format(module) for form in _MODULE_FILES))
        if python:
            yield from (f"{module}/{path}" for path in paths_under(tree, module) if path.endswith(".py"))


def _started_by(script: str) -> list[str]:
    def blank(match: re.Match[str]) -> str:
        # A command substitution inside double quotes still runs.
        inner = re.findall(r"\$\(([\w-]+) ", match[0]) if match[0].startswith('"') else []
        is_case = match[0].endswith(")") and not match[0].startswith(("(", "\\", "#"))
        return ";" if is_case else "_" + "".join(f"$({name})_" for name in inner)

    text = without_here_documents(script.replace("\r\n", "\n"))
    looked_for = _LOOKED_FOR.findall(re.sub(r"(?m)^\s*#.*", "", text))
    return [*looked_for, *_IN_COMMAND_POSITION.findall(_NOT_COMMANDS.sub(blank, text))]
