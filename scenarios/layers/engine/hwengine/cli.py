"""The command line. A verb imports what only it needs, to keep the others quick."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from hwengine import VERSION, RefusalError, route, taxonomy, text
from hwengine.corpus import Corpus


def _root() -> Path:
    return taxonomy.find_root(Path.cwd())


def _from_here(name: str) -> str:
    """A path typed in a subfolder means what the shell would mean by it."""
    return os.path.relpath(name, _root()) if os.path.exists(name) else name


def _check(args: Namespace) -> int:
    from hwengine import check, edit

    for path in edit.fix(_root()) if args.fix else []:
        print(text.FIXED.format(path=path), file=sys.stderr if args.json else sys.stdout)
    corpus = Corpus(_root())
    found = check.check(corpus)
    if args.change:
        diff = sys.stdin.buffer.read() if args.change == "-" else Path(args.change).read_bytes()
        found += check.governed_changes(corpus, diff.decode(errors="replace"))
    live = [item for item in found if item.escape == "none"]
    errors, warnings = (sum(item.severity == level for item in live) for level in ("error", "warn"))
    if args.json:
        read = [
            {"path": page.path, "digest": taxonomy.digest(page.source.encode())} for page in corpus.documents
        ]
        print(json.dumps(check.as_json(found) | {"read_set": read}))
    else:
        print(
            *live,
            text.TOTALS.format(documents=len(corpus.documents), errors=errors, warnings=warnings),
            sep="\n",
        )
    return int(args.strict and errors > 0)


def _explain(args: Namespace) -> int:
    corpus = Corpus(_root())
    page = corpus.find(_from_here(args.target))
    edges = [
        text.OUTBOUND.format(relation=name, target=", ".join(to)) for name, to in page.edges.items() if to
    ]
    edges += [text.INBOUND.format(relation=name, target=far.path) for name, far in corpus.inbound(page)]
    lines = [text.DOCUMENT.format(**page.card), text.KIND.format(kind=page.kind), *edges]
    print(json.dumps(route.explain(corpus, page)) if args.json else "\n".join(lines))
    return 0


def _route(args: Namespace) -> int:
    pointers = route.route(Corpus(_root()), _from_here(" ".join(args.query)))
    print(
        json.dumps(route.as_json(pointers)) if args.json else "\n".join(map(str, pointers)) or text.NO_ROUTE
    )
    return 0


def _new(args: Namespace) -> int:
    from hwengine import edit

    print(*edit.new(Corpus(_root()), args.kind, args.title, args.summary, args.relates), sep="\n")
    return 0


def _taxonomy(args: Namespace) -> int:
    if not args.check:
        taxonomy.write_lock(_root())
    elif not taxonomy.lock_is_current(_root()):
        raise RefusalError(text.LOCK_STALE.format(path=taxonomy.LOCK))
    print((text.LOCK_CURRENT if args.check else text.LOCK_WRITTEN).format(path=taxonomy.LOCK))
    return 0


def _mcp(args: Namespace) -> int:
    from hwengine.server import server

    server.run()
    return 0


_VERBS = {
    "check": (_check, ["--strict", "--fix", "--json", "--no-cache"]),
    "explain": (_explain, ["--json"]),
    "route": (_route, ["--json"]),
    "new": (_new, []),
    "taxonomy": (_taxonomy, ["--check"]),
    "mcp": (_mcp, []),
}


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="headwater", description=text.ABOUT)
    parser.add_argument("--version", action="version", version=VERSION)
    group = parser.add_subparsers(dest="verb", required=True)
    verbs = {
        name: group.add_parser(name, help=about, description=about) for name, about in text.VERBS.items()
    }
    for name, (_, flags) in _VERBS.items():
        for flag in flags:
            verbs[name].add_argument(flag, action="store_true", help=text.OPTIONS[flag])
    verbs["check"].add_argument("--change", metavar="FILE", help=text.OPTIONS["--change"])
    verbs["explain"].add_argument("target", metavar="PATH|ID")
    verbs["route"].add_argument("query", nargs="+", metavar="TASK|PATH")
    verbs["new"].add_argument("kind")
    verbs["new"].add_argument("--title", required=True)
    verbs["new"].add_argument("--summary", required=True)
    verbs["new"].add_argument("--relates", action="append", default=[], help=text.OPTIONS["--relates"])
    verbs["taxonomy"].add_argument("action", choices=["resolve"])
    return parser


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    try:
        return _VERBS[args.verb][0](args)
    except (RefusalError, OSError) as refusal:
        print(refusal, file=sys.stderr)
        return 1
