"""Reads YAML that people write into typed values, with errors that give file, line and cause."""

import itertools
import json
import posixpath
import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from harness.common.errors import Refused
from harness.common.text import nearest, some
from harness.common.value import Value

M = TypeVar("M", bound=BaseModel)
Where = Sequence[str | int]

MOST_BYTES = 2 << 20
MOST_NODES = 200_000
MOST_DEPTH = 50
MOST_INCLUDES = 100
INCLUDE = re.compile(r"^[ \t]*(?:-r|--requirement)[ \t=]*([^\s#]+).*$", re.MULTILINE)
_MOST_FAULTS = 100
_MERGE = "tag:yaml.org,2002:merge"
_JSON_ESCAPE = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
_FALSE_SPACE = re.compile(r"^ *(\t)|^[ -]*\xa0|^[ -]*[\w.-]+:\xa0")


def read_text(path: Path, name: str, most_bytes: int = MOST_BYTES) -> str:
    try:
        if path.exists() and not path.is_file():
            raise Refused(f"{name} is not an ordinary file.")
        if path.stat().st_size > most_bytes:
            raise Refused(f"{name} is larger than the limit of {most_bytes >> 20} MB.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refused(f"{name} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise Refused(f"{name} cannot be read: {error.strerror}.") from None


class Source:
    """One YAML document.

    Scalars stay text until a typed field asks for more, so `yes`, `007` and `1.10` are never mangled.
    Only under a key named `arguments`, which is passed on as JSON, does YAML guess the types.
    """

    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        self.name = name
        self._first_line = first_line
        self._lines: dict[tuple[str | int, ...], int] = {}
        self._nodes = self._characters = 0
        if text.lstrip().startswith("{"):
            # JSON writes an emoji as a pair of escapes, and that alone of JSON is not YAML.
            text = _JSON_ESCAPE.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text)
        try:
            self._limit_depth(text)
            node = yaml.compose(text, Loader=yaml.CSafeLoader)
            self.data = None if node is None else self._plain(node, ())
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            line, cause = _false_space(text, line) or (line, error.problem)
            raise Refused(f"{name}:{line + first_line}: not valid YAML: {cause}.") from None
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise Refused(f"{name}: not valid YAML: {' '.join(str(error).split())}.") from None

    def error(self, where: Where, cause: str) -> Refused:
        return Refused(f"{self.name}:{self._line(where)}: {cause}")

    def into(self, model: type[M]) -> M:
        try:
            return model.model_validate({} if self.data is None else self.data)
        except ValidationError as failure:
            # A misspelled key is also a missing one, and the misspelling is the cause.
            faults = [*filter(_unknown_key, failure.errors())] or failure.errors()[:1]
            faults.sort(key=lambda fault: self._line(fault["loc"]))
            lines = (str(self.error(fault["loc"], _explain(fault, model))) for fault in faults)
            raise Refused(some(lines, _MOST_FAULTS, "\n")) from None

    def _line(self, where: Where) -> int:
        known = (self._lines.get(tuple(where[:size])) for size in range(len(where), 0, -1))
        return next((line for line in known if line is not None), 0) + self._first_line

    def _limit_depth(self, text: str) -> None:
        """Refuses deep nesting before the composer meets it, because that would overflow the C stack."""
        depth = 0
        for event in yaml.parse(text, Loader=yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_DEPTH:
                raise self.error((), f"it is nested more than {MOST_DEPTH} deep.")

    def _count(self, node: yaml.Node, where: Where) -> None:
        """Refuses a document that its aliases and merges make too large."""
        self._nodes += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._nodes > MOST_NODES:
            raise self.error((), f"more than {MOST_NODES:,} values once its aliases are expanded.")
        if self._characters > 4 * MOST_BYTES:
            raise self.error((), f"more than {4 * MOST_BYTES >> 20} MB once its aliases are expanded.")
        if len(where) > MOST_DEPTH:
            raise self.error((), f"it is nested more than {MOST_DEPTH} deep once its aliases are expanded.")

    def _plain(self, node: yaml.Node, where: tuple[str | int, ...]) -> Any:
        self._lines.setdefault(where, node.start_mark.line)
        self._count(node, where)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where)
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*where, index)) for index, item in enumerate(node.value)]
        if "arguments" in where and node.tag.endswith((":int", ":float", ":bool", ":null")):
            return yaml.safe_load(node.value)
        listed = bool(where) and isinstance(where[-1], int)
        return None if node.tag.endswith(":null") and not listed else node.value

    def _mapping(self, node: yaml.MappingNode, where: tuple[str | int, ...]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(where, "a key must be plain text.")
            merges = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if key.tag == _MERGE and all(isinstance(each, yaml.MappingNode) for each in merges):
                for each in reversed(merges):
                    merged |= self._plain(each, where)
                continue
            self._lines[(*where, key.value)] = key.start_mark.line
            if not key.style and (false := _false_space(key.value, 0)):
                raise self.error((*where, key.value), f"{false[1]}.")
            if key.value in own:
                raise self.error((*where, key.value), f"the key `{key.value}` is repeated. Keep one.")
            own[key.value] = self._plain(value, (*where, key.value))
        if not where:
            # A section whose entries are all commented out takes its default.
            own = {key: value for key, value in own.items() if value is not None}
        return merged | own


def _false_space(text: str, line: int) -> tuple[int, str] | None:
    """Finds a tab or a no-break space that YAML trips on, in this line (from 0) or the one before."""
    for number, own in list(enumerate(text.split("\n")))[max(line - 1, 0) : line + 1]:
        if found := _FALSE_SPACE.match(own):
            return number, f"it has a {'tab' if found[1] else 'no-break space'} where YAML needs plain spaces"
    return None


def _unknown_key(error: ErrorDetails) -> Where:
    """Returns the place of the unknown key, if that is the error."""
    if error["type"] == "literal_error" and error["loc"][-1:] == ("[key]",):
        return error["loc"][:-1]
    return error["loc"] if error["type"] == "extra_forbidden" else ()


def _explain(error: ErrorDetails, model: type[BaseModel]) -> str:
    where = _unknown_key(error) or error["loc"]
    dotted = ".".join(str(part) for part in where) or "the file"
    if _unknown_key(error):
        return f"unknown key `{dotted}`. {_suggestion(str(where[-1]), _keys(model, where[:-1]))}"
    if error["type"] == "missing":
        return f"`{dotted}` is required."
    if error["input"] is None and error["type"] != "value_error":
        return f"`{dotted}` has no value."
    if error["type"] == "value_error":
        return f"`{dotted}`: {error['ctx']['error']}"
    wanted = {"tuple_type": "a list", "dict_type": "a mapping", "model_type": "a mapping"}.get(error["type"])
    cause = f"must be {wanted}" if wanted else error["msg"].replace("Input should", "must")
    return f"`{dotted}` {cause}, not {str(error['input'])[:60]!r}."


def _suggestion(key: str, known: Sequence[str]) -> str:
    # To rename this key and keep its number would allow a hundred times the money.
    if key.endswith("_cents") and (in_dollars := f"{key.removesuffix('_cents')}_usd") in known:
        return f"Did you mean `{in_dollars}`? That is in dollars, not cents."
    return nearest(key, known) if get_close_matches(key, known) else f"Known: {', '.join(known)}."


def _keys(kind: Any, where: Where) -> list[str]:
    """Returns the keys that a type allows at a place. An entry's name is never taken for a field."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return list(arguments)
    if origin is dict:
        return _keys(arguments[1], where[1:]) if where else _keys(arguments[0], ())
    if origin is tuple:
        return _keys(arguments[0], where[1:])
    if origin:
        return [key for choice in arguments for key in _keys(choice, where)]
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return []
    fields = {field.alias or name: field for name, field in kind.model_fields.items()}
    return _keys(fields[str(where[0])].annotation, where[1:]) if where else list(fields)


class Arguments(Value):
    """The base of values that a caller of the API fills in. A bad one is refused as a bad file is."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="wrap")
    @classmethod
    def _refusing(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            return validate(data)
        except ValidationError as failure:
            raise Refused(_explain(failure.errors()[0], cls)) from None

    def flags(self, *names: str) -> list[str]:
        """Returns these fields as the flags of a command line, leaving out those that have their default."""
        words = []
        for name, value in self.model_dump(include=set(names), exclude_defaults=True).items():
            flag = f"--{name.replace('_', '-')}"
            for item in value if isinstance(value, tuple) else [value]:
                words += [flag] if item is True else [flag, str(item)]
        return words


def with_includes(path: str, read: Callable[[str], str]) -> str:
    """Returns the text of a requirements file, with each `-r` line replaced by the file that it names."""
    files = itertools.count()

    def expanded(path: str, including: tuple[str, ...]) -> str:
        if (path := posixpath.normpath(path)) in including:
            raise Refused(f"The requirements file {path} includes itself.")
        if next(files) > MOST_INCLUDES:
            raise Refused(f"The requirements file {including[0]} includes more than {MOST_INCLUDES} files.")
        folder = posixpath.dirname(path)
        return INCLUDE.sub(
            lambda line: expanded(posixpath.join(folder, line[1]), (*including, path)), read(path)
        )

    return expanded(path, ())
