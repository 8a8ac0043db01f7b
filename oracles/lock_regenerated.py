"""lock_regenerated RULE DOC PLANT: the lock is current, and RULE fires on a planted fault."""

import lib

# isort: split
import shutil
import tempfile
from pathlib import Path


def joined(front: str, body: str) -> str:
    return f"---\n{front}---\n{body}" if front else body


def with_sentence(doc: lib.Document, sentence: str) -> str:
    return f"{joined(*doc.parts)}\n\n{sentence}\n"


def without_section(doc: lib.Document, heading: str) -> str:
    lib.assert_claim(doc, "section", heading)
    lines = doc.parts[1].split("\n")
    for _, words, (first, last), _ in reversed(doc.sections):
        if words.casefold() == heading.casefold():
            del lines[first:last]
    return joined(doc.parts[0], "\n".join(lines))


def with_facet(doc: lib.Document, key: str, value: str | None) -> str:
    import yaml

    facets = yaml.safe_load(doc.parts[0]) or {}
    outer, _, name = key.rpartition(".")
    table = (facets.get(outer) or {}) if outer else facets
    if value is None:
        lib.require(table.pop(name, None), f"{doc.path} has no {key}")
    else:
        table[name] = value
    return joined(yaml.safe_dump(facets), doc.parts[1])


def planted(doc: lib.Document, args: lib.Args) -> str:
    if args.sentence:
        return with_sentence(doc, args.sentence)
    if args.drop_section:
        return without_section(doc, args.drop_section)
    key, value = args.set_facet or (args.drop_facet, None)
    return with_facet(doc, key, value)


def firings(findings: list[lib.Finding], rule: str, path: str, mentions: list[str]) -> int:
    return sum(
        all(words.casefold() in f"{f['message']} {f.get('remediation', '')}".casefold() for words in mentions)
        for f in findings
        if (f["rule"], f.get("path"), f["escape"]) == (rule, path, "none")
    )


def judge(args: lib.Args) -> str:
    doc = lib.document(args.doc)
    lib.verify(args, [doc.path])
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve() / "tree"
        shutil.copytree(".", root, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        file = root / doc.path
        lib.require(file.resolve() == file, f"{doc.path} is reached through a symbolic link")

        def fires(source: str, mentions: list[str]) -> bool:
            file.write_text(source, "utf-8")
            before = firings(lib.findings(), args.rule, doc.path, mentions)
            return firings(lib.check(str(root)), args.rule, doc.path, mentions) > before

        naming = f" and name {', '.join(args.mentions)}" if args.mentions else ""
        silent = f"{args.rule} does not fire{naming} on a fault planted in {doc.path}"
        lib.require(fires(planted(doc, args), args.mentions), silent)
        for sentence in args.spares:
            lib.require(not fires(with_sentence(doc, sentence), []), f"{args.rule} also fires on: {sentence}")
    return f"the lock is current, and {args.rule} fires on a fault planted in {doc.path}"


if __name__ == "__main__":
    parser = lib.tree_parser()
    parser.add_argument("rule")
    parser.add_argument("doc")
    plant = parser.add_mutually_exclusive_group(required=True)
    for option in ("--sentence", "--drop-section", "--drop-facet"):
        plant.add_argument(option)
    plant.add_argument("--set-facet", type=lib.pair)
    parser.add_argument("--mentions", action="append", default=[])
    parser.add_argument("--spares", action="append", default=[])
    lib.run(parser, judge)
