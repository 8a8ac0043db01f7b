"""The verbs that write documents: `new` and `check --fix`."""

import re
from pathlib import Path
from typing import Any

import yaml

from hwengine import RefusalError, body_rules, graph_rules, markup, taxonomy, text
from hwengine.corpus import FRONT_MATTER, Corpus, Page, as_list

# Code spans, link targets, addresses and tags are not prose, so a term in them stays.
_NOT_PROSE = r"(`+).*?\1|\]\([^)]*\)|\]\[[^\]]*\]|<[^>]*>"


def _dump(facets: dict[str, Any]) -> str:
    flow = None if "relations" in facets else False
    return yaml.safe_dump(facets, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=1000)


def _save(file: Path, source: str) -> None:
    file.write_text(source, "utf-8", newline="\r\n" if b"\r\n" in file.read_bytes() else "\n")


def _front_matter(file: Path) -> tuple[str, re.Match[str]]:
    source = file.read_text("utf-8-sig")
    block = FRONT_MATTER.match(source)
    assert block, "only typed documents are edited"
    return source, block


def _set_facet(file: Path, name: str, value: Any) -> None:
    """Rewrites one key, so that the comments and layout of the others survive."""
    source, block = _front_matter(file)
    mapping = yaml.compose(block[1], Loader=yaml.SafeLoader)
    if not isinstance(mapping, yaml.MappingNode) or mapping.flow_style:
        updated = _dump(taxonomy.parse_yaml(block[1]) | {name: value})
    else:
        starts = {key.value: key.start_mark.index for key, _ in mapping.value}
        start = starts.get(name, len(block[1]))
        end = min((index for index in starts.values() if index > start), default=len(block[1]))
        updated = block[1][:start] + _dump({name: value}) + block[1][end:]
    _save(file, source[: block.start(1)] + updated + source[block.end(1) :])


def _add_edge(file: Path, relation: str, target: str) -> None:
    edges = taxonomy.parse_yaml(_front_matter(file)[1][1]).get("relations") or {}
    targets = list(dict.fromkeys([*as_list(edges.get(relation)), target]))
    _set_facet(file, "relations", edges | {relation: targets})


def _replace_term(words: str, term: str, replacement: str) -> str:
    def swap(match: re.Match[str]) -> str:
        if not match["term"]:
            return match[0]
        return replacement[0].upper() + replacement[1:] if match[0][0].isupper() else replacement

    return re.sub(f"{_NOT_PROSE}|(?P<term>{body_rules.term_pattern(term)})", swap, words, flags=re.I | re.S)


def _replace_terms(corpus: Corpus, page: Page) -> None:
    def reworded(words: str) -> str:
        for term, replacement in corpus.rules["language"].get("retired_terms", {}).items():
            words = _replace_term(words, term, replacement) if replacement else words
        return words

    lines = page.source.split("\n")
    for first, last in sorted({passage[:2] for passage in markup.parse(page.body).prose}, reverse=True):
        lines[first - 1 : last] = reworded("\n".join(lines[first - 1 : last])).split("\n")
    if "\n".join(lines) != page.source:
        _save(corpus.root / page.path, "\n".join(lines))
    if reworded(page.facet("summary")) != page.facet("summary"):
        _set_facet(corpus.root / page.path, "summary", reworded(page.facet("summary")))


def fix(root: Path) -> list[str]:
    """Applies every mechanical repair, and returns the paths that changed."""
    before = Corpus(root)
    for page in before.pages.values():
        if body_rules.is_controlled(before, page):
            _replace_terms(before, page)
    for page in before.documents:
        for _, inverse, far in graph_rules.lone_halves(before, page):
            _add_edge(root / far.path, inverse, page.id)
    # A far half that was just added can be what shows a document to be superseded.
    linked = Corpus(root)
    for page in linked.documents:
        if graph_rules.overtaken_by(linked, page):
            _set_facet(root / page.path, "status", "superseded")
    return [path for path, page in Corpus(root).pages.items() if page.source != before.pages[path].source]


def _edges(corpus: Corpus, relates: list[str]) -> dict[str, list[str]]:
    edges: dict[str, list[str]] = {}
    for edge in relates:
        name, _, target = edge.partition("=")
        if name not in corpus.relations or not target:
            raise RefusalError(text.BAD_EDGE.format(edge=edge, known=", ".join(corpus.relations)))
        if not corpus.relations[name].to_path:
            target = corpus.find(target).id
            if not target:
                raise RefusalError(text.NO_IDENTIFIER.format(edge=edge))
        edges.setdefault(name, []).append(target)
    return edges


def new(corpus: Corpus, kind: str, title: str, summary: str, relates: list[str]) -> list[str]:
    """Writes a draft and the far half of each of its edges, and says what it wrote."""
    shelves = {shelf["kind"]: shelf["path"] for shelf in reversed(corpus.rules["shelves"].values())}
    if kind not in shelves:
        raise RefusalError(text.NO_SHELF.format(kind=kind, known=", ".join(sorted(shelves))))
    spec, edges = corpus.rules["kinds"][kind], _edges(corpus, relates)
    taken = re.findall(rf"^{re.escape(spec['prefix'])}-(\d+)$", "\n".join(corpus.by_id), re.M)
    number = max(map(int, taken), default=0) + 1
    slug = "-".join(re.findall(r"\w+", title.lower()))[:60].strip("-")
    ending, stem = (slug, slug) if spec.get("slug") else (f"{number:04}", f"{number:04}-{slug}")
    identifier, path = f"{spec['prefix']}-{ending}", corpus.relative(f"{shelves[kind]}/{stem}.md")
    facets = {"id": identifier, "status": "draft", "summary": summary} | dict.fromkeys(spec.get("facets", []))
    sections = spec.get("sections", [])
    (corpus.root / path).parent.mkdir(parents=True, exist_ok=True)
    with (corpus.root / path).open("x", encoding="utf-8") as file:
        file.write(f"---\n{_dump(facets | ({'relations': edges} if edges else {}))}---\n\n# {title}\n")
        file.writelines(f"\n## {section}\n" for section in sections)
    said = [text.CREATED.format(path=path, id=identifier, sections=", ".join(sections))]
    for name, targets in edges.items():
        if inverse := corpus.relations[name].inverse:
            for far in map(corpus.find, targets):
                _add_edge(corpus.root / far.path, inverse, identifier)
                said.append(text.LINKED.format(relation=inverse, id=identifier, path=far.path))
    return said
