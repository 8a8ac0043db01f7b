"""reciprocal_link A B: each document declares its edge to the other."""

import lib


def judge(args: lib.Args) -> str:
    a, b = lib.document(args.a), lib.document(args.b)
    lib.assert_claim(a, "edge", f"{args.relation} {b.fact('id')}")
    lib.assert_claim(b, "edge", f"{args.inverse} {a.fact('id')}")
    lib.verify(args, [a.path, b.path])
    return f"{a.fact('id')} and {b.fact('id')} each declare an edge to the other"


if __name__ == "__main__":
    parser = lib.tree_parser()
    parser.add_argument("a")
    parser.add_argument("b")
    parser.add_argument("--relation", default="*")
    parser.add_argument("--inverse", default="*")
    lib.run(parser, judge)
