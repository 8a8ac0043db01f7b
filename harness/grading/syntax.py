"""Reads the definitions, tests, names and strings of a source file, in the languages of the test runners."""

import importlib
import inspect
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from tree_sitter import Language, Node, Parser

from harness.campaign.tree import File

_GRAMMARS = {
    ".py": "python",
    ".rs": "rust",
    ".go": "go",
    **dict.fromkeys((".js", ".mjs", ".cjs", ".jsx"), "javascript"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
}
_FUNCTIONS = {
    *("function_definition", "function_item", "function_signature_item", "function_declaration"),
    *("method_declaration", "method_elem", "method_definition", "generator_function_declaration"),
}
_CONTAINERS = {
    *(
        "class_definition",
        "class_declaration",
        "struct_item",
        "enum_item",
        "trait_item",
        "mod_item",
        "impl_item",
    ),
    *("type_spec", "interface_declaration"),
}
_VALUES = {
    *("const_item", "static_item", "type_item", "enum_variant", "field_declaration", "macro_definition"),
    *("const_spec", "var_spec", "variable_declarator", "assignment", "assignment_expression"),
}
_STRINGS = {
    *(
        "string",
        "template_string",
        "string_literal",
        "raw_string_literal",
        "interpreted_string_literal",
        "regex",
    ),
}
_QUOTES = re.compile(r"""[A-Za-z]{0,2}#*("{3}|'{3}|["'`/])(.*)\1[#a-z]*""", re.DOTALL)
_TEST_CALL = re.compile(r"(test|it)(\.\w+)*(\(.*\))?", re.DOTALL)
_FOR_TESTS = re.compile(rb"#\[cfg\((all\((.*[ (,])?)?test\b|#\[(\w+::)*test\b")
_LONGEST_HEADER = 1500


@dataclass(frozen=True)
class Definition:
    """A function, a type, a field, a constant or a test."""

    name: str
    """Its name. A JavaScript test has its title."""
    owners: tuple[str, ...]
    """The types and modules that it is inside."""
    header: str
    """Its text, as far as its body."""
    parameters: tuple[str, ...]
    documentation: str
    start: int
    end: int
    """Its place in bytes, with its decorators, attributes and comments."""
    is_function: bool
    is_public: bool
    is_test: bool


@dataclass(frozen=True)
class Token:
    text: str
    start: int
    is_string: bool


@dataclass(frozen=True)
class Outline:
    definitions: tuple[Definition, ...]
    tokens: tuple[Token, ...]
    """The names and the strings, without comments or docstrings."""


def language_of(path: str) -> str | None:
    return _GRAMMARS.get(posixpath.splitext(path)[1])


@cache
def _language(name: str) -> Language:
    module = importlib.import_module(f"tree_sitter_{name}")
    return Language(module.language_typescript() if name == "typescript" else module.language())


def _parse(language: str, file: File) -> Node:
    return Parser(_language(language)).parse(file.data).root_node


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


@lru_cache(maxsize=256)
def outline(language: str | None, file: File) -> Outline:
    """Returns a file's outline. One in a language that we cannot parse has only words and quoted strings."""
    if language is None:
        found = re.finditer(rb"""("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|[A-Za-z_]\w*""", file.data)
        texts = ((each[0].decode(errors="replace"), each) for each in found)
        return Outline(
            (),
            tuple(
                Token(text[1:-1] if each[1] else text, each.start(), bool(each[1])) for text, each in texts
            ),
        )
    root = _parse(language, file)
    return Outline(tuple(_definitions(language, root)), tuple(_tokens(root)))


def inline_test_spans(file: File) -> list[tuple[int, int]]:
    """Returns the place of each top-level item of a Rust file that exists only for tests."""
    items = (node for node in _parse("rust", file).named_children if not _is_leading(node))
    marked = ((_leading(node), node) for node in items)
    return [
        (before[0].start_byte, node.end_byte)
        for before, node in marked
        if any(_FOR_TESTS.match(each.text or b"") for each in before)
    ]


def _is_leading(node: Node) -> bool:
    return node.type == "attribute_item" or (
        "comment" in node.type and not _text(node).startswith(("//!", "/*!"))
    )


def _leading(node: Node) -> list[Node]:
    """Returns the attributes and the comments that stand just before a node."""
    found: list[Node] = []
    while (before := node.prev_named_sibling) and _is_leading(before):
        if before.type != "attribute_item" and node.start_point.row - before.end_point.row > 1:
            break
        found.insert(0, node := before)
    return found


def _tokens(root: Node) -> Iterator[Token]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.type in _STRINGS and node.is_named:
            if not _is_docstring(node) and (quoted := _QUOTES.fullmatch(_text(node))):
                yield Token(quoted[2], node.start_byte, True)
        elif node.type.endswith("identifier") and not node.child_count:
            yield Token(_text(node), node.start_byte, False)
        if "comment" not in node.type:
            waiting += reversed(node.named_children)


def _is_docstring(node: Node) -> bool:
    return node.parent is not None and node.parent.type in ("expression_statement", "block", "module")


def _definitions(language: str, root: Node) -> Iterator[Definition]:
    waiting: list[tuple[Node, tuple[str, ...], bool]] = [(root, (), False)]
    while waiting:
        node, owners, in_function = waiting.pop()
        if title := _title(node):
            yield _definition(language, node, title, owners, is_test=True)
            continue
        name = _name(node, in_function)
        if name:
            receiver = re.findall(r"\w+", _text(node.child_by_field_name("receiver")).partition("[")[0])[-1:]
            yield _definition(language, node, name, (*owners, *receiver))
        inner = (*owners, name) if name and node.type in _CONTAINERS else owners
        is_local = in_function or node.type in (*_FUNCTIONS, "lambda", "func_literal")
        waiting += [(child, inner, is_local) for child in reversed(node.named_children)]


def _title(node: Node) -> str | None:
    """Returns the title of a JavaScript test."""
    if node.type != "call_expression" or not _TEST_CALL.fullmatch(
        _text(node.child_by_field_name("function"))
    ):
        return None
    arguments = node.child_by_field_name("arguments")
    first = arguments.named_children[0] if arguments and arguments.named_children else None
    quoted = _QUOTES.fullmatch(_text(first)) if first and first.type in _STRINGS else None
    return quoted[2] if quoted else None


def _name(node: Node, in_function: bool) -> str | None:
    """Returns the name that a node defines for other code to use. In a function, only `self.x = ...` does."""
    if node.type not in (*_FUNCTIONS, *_CONTAINERS, *_VALUES):
        return None
    if node.type == "impl_item":
        return re.sub(r"<.*", "", _text(node.child_by_field_name("type")), flags=re.DOTALL)
    name = _text(node.child_by_field_name("name") or node.child_by_field_name("left"))
    member = re.fullmatch(r"(?:self|this|(?:module\.)?exports)\.(#?\w+)", name)
    return member[1] if member else name if re.fullmatch(r"#?\w+", name) and not in_function else None


def _definition(
    language: str, node: Node, name: str, owners: tuple[str, ...], *, is_test: bool = False
) -> Definition:
    whole = node
    while whole.parent and whole.parent.type in (
        "decorated_definition",
        "expression_statement",
        "export_statement",
        "lexical_declaration",
        "type_declaration",
    ):
        whole = whole.parent
    leading = _leading(whole)
    value = node.child_by_field_name("value") if node.type == "variable_declarator" else None
    function = value if value and "function" in value.type else node
    body = function.child_by_field_name("body") or value or node.child_by_field_name("right")
    if node.type == "type_spec":
        body = next(
            (child for child in node.named_children if child.type in ("struct_type", "interface_type")), None
        )
    header = (node.text or b"")[: (body.start_byte if body else node.end_byte) - node.start_byte]
    is_function = node.type in _FUNCTIONS or function is not node
    if is_function and language != "rust":
        is_test = bool(
            re.match(r"(Test|Example|Fuzz)(?!Main$)" if language == "go" else "test", name)
        ) and language in ("go", "python")
    elif is_function:
        is_test = any(re.match(r"#\[(\w+::)*(test|rstest|quickcheck)\b", _text(each)) for each in leading)
    listed = function.child_by_field_name("parameters")
    return Definition(
        name=name,
        owners=owners,
        header=re.sub(r"(?m)\s*(#|//) .*$", "", header.decode(errors="replace"))
        .strip()
        .rstrip(":= ")[:_LONGEST_HEADER],
        parameters=tuple(
            name
            for each in (listed.named_children if listed else ())
            if "comment" not in each.type
            for name in re.findall(r"\w+", _text(each))[:1]
        ),
        documentation=_documentation(
            leading, body if language == "python" and node.type not in _VALUES else None
        ),
        start=(leading[0] if leading else whole).start_byte,
        end=whole.end_byte,
        is_function=is_function,
        is_public=_is_public(language, node, name, owners),
        is_test=is_test,
    )


def _documentation(leading: list[Node], body: Node | None) -> str:
    first = body.named_children[0] if body and body.named_children else None
    if first and (quoted := _QUOTES.fullmatch(_text(first))):
        return inspect.cleandoc(quoted[2])
    comments = "\n".join(_text(each).rstrip("\n") for each in leading if "comment" in each.type)
    return re.sub(r"(?m)^\s*(/\*+|\*+/|\*|/{2,}|#:?) ?|\*/$", "", comments).strip()


def _is_public(language: str, node: Node, name: str, owners: tuple[str, ...]) -> bool:
    if language == "go":
        return name[:1].isupper()
    if language != "rust":
        return not any(re.match(r"#|_(?!_\w+__$)", each) for each in (*owners, name))
    holder = node.parent.parent if node.parent else None
    is_inherited = node.type in ("enum_variant", "impl_item", "macro_definition") or (
        holder is not None
        and (holder.type in ("trait_item", "enum_variant") or holder.child_by_field_name("trait") is not None)
    )
    return is_inherited or any(_text(child) == "pub" for child in node.children)
