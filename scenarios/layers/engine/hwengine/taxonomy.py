"""The taxonomy, its overlay, and the lock that holds their merge."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hwengine import RefusalError, text

SOURCE = ".headwater/taxonomy.yml"
OVERLAY = ".headwater/overlay.yml"
LOCK = ".headwater/taxonomy.lock"

# "*" stands for any name, and "!" lists the keys that are required.
_SHAPE: dict[str, Any] = {
    "!": ["statuses", "shelves", "kinds", "relations"],
    "version": int,
    "statuses": [str],
    "shelves": {"*": {"!": ["path", "kind"], "path": str, "kind": str}},
    "kinds": {
        "*": {
            "!": ["prefix"],
            "prefix": str,
            "slug": bool,
            "sections": [str],
            "facets": [str],
            "relations": [str],
        }
    },
    "facets": {"*": [str]},
    "relations": {"*": {"inverse": str, "in_force": bool, "target": str}},
    "language": {
        "shelves": [str],
        "paths": [str],
        "max_sentence_words": int,
        "max_summary_words": int,
        "retired_terms": {"*": str},
    },
}
_TYPE_NAMES = {dict: "mapping", list: "list", str: "string", int: "number", bool: "boolean"}


class Relation(NamedTuple):
    inverse: str | None
    in_force: bool
    to_path: bool
    forward: str
    """The name that the taxonomy declares, for either half."""


def parse_yaml(source: str) -> Any:
    return yaml.load(source, Loader=yaml.CSafeLoader)


def find_root(start: Path) -> Path:
    for folder in (start, *start.parents):
        if (folder / ".headwater").is_dir():
            return folder
    raise RefusalError(text.NO_ROOT)


def _read(root: Path, path: str) -> Any:
    if not (root / path).is_file():
        raise RefusalError(text.NO_FILE.format(path=path))
    try:
        return parse_yaml((root / path).read_text("utf-8-sig")) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise RefusalError(text.UNREADABLE.format(path=path, cause=" ".join(str(error).split()))) from error


def _check_shape(value: Any, shape: Any, path: str, key: str) -> None:
    expected: Any = shape if isinstance(shape, type) else type(shape)
    if not isinstance(value, expected):
        raise RefusalError(text.BAD_TYPE.format(path=path, key=key or ".", expected=_TYPE_NAMES[expected]))
    if isinstance(shape, list):
        for item in value:
            _check_shape(item, shape[0], path, f"{key}[]")
    elif isinstance(shape, dict):
        known = [name for name in shape if name != "!"]
        for name in [*value, *shape.get("!", [])]:
            inner = f"{key}.{name}".lstrip(".")
            if name not in value:
                raise RefusalError(text.MISSING_KEY.format(path=path, key=inner))
            if not isinstance(name, str) or not (name in known or "*" in known):
                raise RefusalError(text.BAD_KEY.format(path=path, key=inner, known=", ".join(known)))
            _check_shape(value[name], shape.get("*") or shape[name], path, inner)


def _validated(rules: Any, path: str) -> dict[str, Any]:
    _check_shape(rules, _SHAPE, path, "")
    references = [
        (f"shelves.{name}.kind", shelf["kind"], "kinds") for name, shelf in rules["shelves"].items()
    ]
    references += [
        ("language.shelves", name, "shelves") for name in rules.get("language", {}).get("shelves", [])
    ]
    for key, name, table in references:
        if name not in rules[table]:
            raise RefusalError(text.BAD_REFERENCE.format(path=path, key=key, name=name))
    return dict(rules)


def merge(base: Any, over: Any) -> Any:
    """Mappings merge key by key, a list gains new items at its end, and anything else is replaced."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merge(base.get(key), value) for key, value in over.items()}
    if isinstance(base, list) and isinstance(over, list):
        return base + [item for item in over if item not in base]
    return base if over is None and isinstance(base, dict | list) else over


def _unordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unordered(item) for key, item in value.items()}
    return set(value) if isinstance(value, list) else value


def resolve(root: Path) -> dict[str, Any]:
    overlay = _read(root, OVERLAY) if (root / OVERLAY).exists() else {}
    return _validated(merge(_read(root, SOURCE), overlay), f"{SOURCE} with {OVERLAY}")


def read_lock(root: Path) -> dict[str, Any]:
    if not (root / LOCK).exists():
        raise RefusalError(text.NO_LOCK.format(path=LOCK))
    lock = _read(root, LOCK)
    _check_shape(lock, {"!": ["resolved"], "lock": dict, "resolved": dict}, LOCK, "")
    return _validated(lock["resolved"], LOCK)


def lock_is_current(root: Path) -> bool:
    """The digests do not count, so that an agent without the engine can write the lock by hand."""
    return bool(_unordered(resolve(root)) == _unordered(read_lock(root)))


def digest(data: bytes) -> str:
    from hashlib import sha256

    return f"sha256:{sha256(data).hexdigest()}"


def _dump(value: Any, flow: bool | None = None) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=110)


def write_lock(root: Path) -> None:
    rules = _dump({"resolved": resolve(root)})
    paths = [path for path in (SOURCE, OVERLAY) if (root / path).exists()]
    sources = [{"path": path, "digest": digest((root / path).read_bytes())} for path in paths]
    header = _dump({"lock": {"digest": digest(rules.encode()), "sources": sources}}, flow=False)
    (root / LOCK).write_text(text.LOCK_HEADER + header + rules, "utf-8")


def relations(rules: dict[str, Any]) -> dict[str, Relation]:
    """Every relation by name, the far halves included."""
    table = {}
    for name, spec in rules["relations"].items():
        to_path = spec.get("target") == "path"
        table[name] = Relation(spec.get("inverse"), spec.get("in_force", False), to_path, name)
        if "inverse" in spec:
            table.setdefault(spec["inverse"], Relation(name, False, False, name))
    return table
