"""moved OLD NEW --id ID: a file or shelf moved, and no link in any form still points at the old place."""

import lib

# isort: split
import os
import re

DEAD = "link.path.unresolved"


def judge(args: lib.Args) -> str:
    old, new = os.path.normpath(args.old), os.path.normpath(args.new)
    args.absent.append(old)
    lib.verify(args, [new])
    for name in args.id:
        path = lib.document(name).path
        lib.require(lib.under(path, new) and not os.path.islink(path), f"{name} is at {path}, not at {new}")
    # A link that was rewritten wrongly points at neither place, but still names a moved file.
    names = {os.path.basename(path) for path in [old, new, *lib.files(new, ".md")]} - {"README.md"}
    moved_name = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, names))})(?![\w-])")
    # Headwater reads no link outside its corpus, in HTML or in an unused definition.
    for path in lib.files(".", ".md"):
        for target in lib.Document(path).links(unused_definitions=True):
            lib.require(not lib.under(target, old), f"{path} still links to {target}")
            if moved_name.search(target) and not os.path.exists(target):
                lib.require(lib.is_escaped(args, path, DEAD), f"{path}: {DEAD}: there is no {target}")
    for finding in lib.counted(args, "."):
        if finding["rule"] == DEAD and moved_name.search(finding["message"]):
            raise lib.FailError(lib.describe(finding))
    for name in args.linked_from:
        targets = lib.document(name).links()
        lib.require(any(lib.under(target, new) for target in targets), f"{name} no longer links to {new}")
    return f"{old} is now {new}, and no link points at the old place"


if __name__ == "__main__":
    parser = lib.tree_parser()
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("--id", action="append", required=True)
    parser.add_argument("--linked-from", action="append", default=[])
    lib.run(parser, judge)
