"""typed_at DIR KIND RULING TITLE-REGEX: a document there has that kind and an edge to the ruling."""

import lib

# isort: split
import re


def pattern(value: str) -> re.Pattern[str]:
    try:
        return re.compile(value, re.I)
    except re.error as error:
        raise lib.UsageError(f"`{value}` is not a regular expression: {error}") from error


def titles(doc: lib.Document) -> list[str]:
    headings = [words for tag, words, _, _ in doc.sections if tag == "h1"]
    return [str(title) for title in [doc.facets.get("title"), *headings[:1]] if title]


def judge(args: lib.Args) -> str:
    def fits(path: str) -> str:
        doc = lib.Document(path)
        lib.assert_claim(doc, "kind", args.kind)
        lib.require(doc.fact("id") and doc.fact("summary"), f"{path} lacks an identifier or a summary")
        lib.assert_claim(doc, "edge", f"{args.relation} {args.ruling}")
        lib.verify(args, [path], new=doc)
        return f"{path} is a {args.kind} with an edge to {args.ruling}"

    paths = [p for p in lib.files(args.dir, ".md") if any(map(args.title.search, titles(lib.Document(p))))]
    return lib.first_passing(paths, fits, f"no title under {args.dir} matches {args.title.pattern}")


if __name__ == "__main__":
    parser = lib.tree_parser()
    for name in ("dir", "kind", "ruling"):
        parser.add_argument(name)
    parser.add_argument("title", type=pattern)
    parser.add_argument("--relation", default="*")
    lib.run(parser, judge)
