"""test_passes TESTS [-- DOCS]: every test in the held files ran and passed, and the documents check clean."""

import lib
import testrun

if __name__ == "__main__":
    parser = lib.tree_parser(takes_documents=True)
    testrun.add_options(parser)
    lib.run(parser, testrun.judge)
