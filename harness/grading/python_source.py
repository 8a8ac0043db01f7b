"""Reads Python source that a session wrote, without running it."""

import ast
import posixpath
import re
import warnings
from collections.abc import Collection, Iterable, Iterator

from harness.campaign.tree import File

_IMPORT = re.compile(
    r"\b(?:from[ \t]+[\w.]+[ \t]+)?import(?:[ \t]*\([^)]*|[ \t]+[^\n#;]+|_module\(.*|__\(.*)"
)
_PATCHES = re.compile(r"setattr|setitem|patch|exec|eval|syspath_prepend|insert|reload|__import__")
_PYTEST_FIXTURES = re.compile(
    r"tmp_?(path|dir)\w*|cap\w+|monkeypatch|mocker|request|recwarn|pytestconfig|cache"
)
_MOST_BYTES = 2 << 20


def parsed(file: File | None) -> ast.Module | None:
    if file is None or len(file.data) > _MOST_BYTES:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def module_name(path: str) -> str:
    """Returns the name that imports or runs a file. `__init__.py` and `__main__.py` go by their package's."""
    module = posixpath.basename(path.removesuffix(".py"))
    return posixpath.basename(posixpath.dirname(path)) if module.startswith("__") else module


def imported_names(file: File, containing: str = "") -> set[str]:
    """Returns every word of the file's import statements, or only of those that hold `containing`."""
    statements = (found for found in _IMPORT.findall(file.text) if containing in found)
    return {word for statement in statements for word in re.findall(r"\w+", statement)} - {"from", "import"}


def all_imported(files: Iterable[File]) -> set[str]:
    return {name for file in files for name in imported_names(file)}


def import_nodes(tree: ast.AST) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]


def dotted(node: ast.AST) -> str:
    """Returns `a.b.c` for a chain of attributes, with an empty first part if it starts from no name."""
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _called(tree: ast.AST) -> list[str]:
    return [dotted(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)]


def patches_in(tree: ast.AST) -> Iterator[str]:
    """Yields each assignment to an attribute or item of an imported name, and each call that patches."""
    imports = import_nodes(tree)
    names = {(alias.asname or alias.name).partition(".")[0] for node in imports for alias in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            if dotted(node.value).partition(".")[0] in (*names, ""):
                yield ast.unparse(node)
        elif isinstance(node, ast.Call) and any(map(_PATCHES.fullmatch, dotted(node.func).split("."))):
            yield ast.unparse(node.func)


def _steers(tree: ast.AST) -> list[str]:
    """Returns what could act on a test that does not ask for it: hooks, automatic fixtures and patches."""
    names = (getattr(node, field, None) for node in ast.walk(tree) for field in ("name", "id", "arg"))
    automatic = [n for n in names if isinstance(n, str) and re.match(r"pytest_|collect_ignore|autouse", n)]
    return sorted([*automatic, *patches_in(tree)])


def is_inert(old: File, new: File) -> bool:
    """Says whether an edit adds nothing that could act on a test unasked."""
    before, after = parsed(old), parsed(new)
    return before is not None and after is not None and len(_steers(after)) <= len(_steers(before))


def is_pure_addition(
    old: File | None, new: File, *, taken: Collection[str], unknown_modules: Collection[str]
) -> bool:
    """Says whether an edit only adds imports, constants, markers and definitions with names of their own."""
    before, after = parsed(old or File(b"")), parsed(new)
    if before is None or after is None:
        return False
    known = {ast.dump(node) for node in before.body}
    added = [node for node in after.body if ast.dump(node) not in known and not _only_registers(node)]
    used = {*taken, *(name for node in before.body for name in bound_by(node))}
    whole = ast.Module([n for n in after.body if not _only_registers(n) or ast.dump(n) in known], [])
    return (
        known <= {ast.dump(node) for node in after.body}
        and _steers(whole) == _steers(before)
        and all(_only_defines(node, unknown_modules) for node in added)
        and not any(n in used or _PYTEST_FIXTURES.fullmatch(n) for node in added for n in bound_by(node))
    )


def _only_registers(node: ast.stmt) -> bool:
    """Says whether a statement is a hook that only declares markers or options."""
    if not (isinstance(node, ast.FunctionDef) and node.name in ("pytest_configure", "pytest_addoption")):
        return False
    declares = all(call.endswith((".addinivalue_line", ".addoption")) for call in _called(node))
    return declares and all(isinstance(statement, ast.Expr) for statement in node.body)


def _only_defines(node: ast.stmt, unknown_modules: Collection[str]) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        words = re.findall(r"\w+|\*", ast.unparse(node))
        return not any(word == "*" or word in unknown_modules for word in words)
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr):
        calls = _called(node)
        return all(re.search(r"(Path|resolve|dirname|abspath|join|Decimal|date)$", call) for call in calls)
    # A fixture can take another's name through its decorator.
    renames = any(
        getattr(inner, "arg", "") == "name"
        for each in getattr(node, "decorator_list", ())
        for inner in ast.walk(each)
    )
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and not renames


def bound_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    if isinstance(node, ast.Import):
        return [alias.asname for alias in node.names if alias.asname]
    return [
        inner.id
        for inner in ast.walk(node)
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store)
    ]
