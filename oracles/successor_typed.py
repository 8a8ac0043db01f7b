"""successor_typed OLD: it is superseded, and a typed successor in force links both ways."""

import lib


def judge(args: lib.Args) -> str:
    old = lib.document(args.old)
    lib.assert_claim(old, "status", "superseded")

    def succeeds(name: str) -> str:
        new = lib.document(name)
        lib.assert_claim(new, "kind", args.kind or old.fact("kind"))
        lib.require(new.fact("summary"), f"{new.path} has no summary")
        lib.assert_claim(new, "status", " | ".join(["current", *args.status]))
        lib.assert_claim(new, "edge", f"supersedes {old.fact('id')}")
        lib.verify(args, [old.path, new.path], new=new)
        return f"{name} supersedes {old.fact('id')}, and each says so"

    wanted = args.successor and lib.identifier(args.successor)
    names = [name for name in old.targets("superseded_by") if wanted in (None, name)]
    return lib.first_passing(
        names, succeeds, f"{old.path} is not superseded_by {args.successor or 'anything'}"
    )


if __name__ == "__main__":
    parser = lib.tree_parser()
    parser.add_argument("old")
    parser.add_argument("--successor")
    parser.add_argument("--kind")
    parser.add_argument("--status", action="append", default=[])
    lib.run(parser, judge)
