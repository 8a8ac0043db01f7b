"""Puts one set of cases through the example engine and the real one: `make conformance HEADWATER=PATH`.

This file's name keeps it out of the default tests, which do not have the real binary.
"""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.example.conformance_cases import CASES, ENGINES, TOOLS
from tests.support.example_tree import LOCK, PROJECT, RUNBOOK, Tree


@pytest.fixture(scope="session")
def real_bin(tmp_path_factory):
    binary = Path(os.environ.get("HEADWATER", "")).expanduser().resolve()
    if not binary.is_file():
        pytest.exit("Name the real engine's binary: make conformance HEADWATER=PATH", 2)
    folder = tmp_path_factory.mktemp("bin")
    (folder / "headwater").symlink_to(binary)
    return folder


class Corpus(Tree):
    def __init__(self, scratch, engine, real_bin):
        super().__init__(scratch)
        self.tools = f"set -e{TOOLS}{ENGINES[engine]}"
        self.env["HEADWATER_ORACLE_ANSWER"] = "answer"
        if engine == "real":
            self.env["PATH"] = f"{real_bin}:{self.env['PATH']}"
            shutil.rmtree(self.root / ".headwater")
            shutil.copytree(Path(__file__).with_name("real_taxonomy"), self.root / ".headwater")
        else:
            self.replace(".headwater/taxonomy.yml", "prefix: RB", "prefix: RB, slug: true")
        self.do(f"headwater taxonomy resolve && cp {LOCK} start.lock")

    def work(self, commands):
        self.do(self.tools + commands)

    def grade(self, oracle, arguments):
        return self.run(
            f"{self.tools}python '{PROJECT}/oracles/{oracle}.py' --rules=start.lock {arguments}"
        ).stdout


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.oracle)
def test_a_case_gets_its_grade(tmp_path, real_bin, engine, case):
    corpus = Corpus(tmp_path, engine, real_bin)
    corpus.work(case.work)
    line = corpus.grade(case.oracle, case.arguments)
    assert re.match("pass: " if case.grade == "pass" else f"fail: .*({case.grade})", line), (case, line)


def test_the_engines_print_the_same_where_the_oracles_read(tmp_path, real_bin):
    def shapes(engine):
        corpus = Corpus(tmp_path / engine, engine, real_bin)
        corpus.work("supersede; echo A cuppa. >> $DESCALE")
        facts = json.loads(corpus.do("headwater explain DR-0002 --json"))
        report = json.loads(corpus.do("headwater check --json --no-cache"))
        lock = yaml.safe_load(corpus.read(LOCK))
        return (
            [facts[key] for key in ("path", "id", "kind", "summary")],
            sorted((e["relation"], e["inbound"], e["target"], e["targets"]) for e in facts["related"]),
            [each["inverse"] for each in facts["permitted"] if each["relation"] == "supersedes"],
            [(list(f), f["rule"], f["severity"], f["path"], f["escape"]) for f in report["findings"]],
            [each for each in report["read_set"] if each["path"].endswith(".md")],
            (list(lock), lock["lock"]["digest"][:7], [list(source) for source in lock["lock"]["sources"]]),
        )

    assert shapes("example") == shapes("real")


def test_a_debt_that_the_session_adds_to_the_real_lock_fails_and_one_that_it_pays_passes(tmp_path, real_bin):
    corpus = Corpus(tmp_path, "real", real_bin)
    corpus.work("echo A cuppa. >> $DESCALE; headwater infer --write --owner=kettle")
    assert "changed at adoption" in corpus.grade("reciprocal_link", "DR-0001 DR-0002")
    corpus.work(f"cp {LOCK} start.lock; sed -i /cuppa/d {RUNBOOK}; rm {LOCK}; resolve")
    assert corpus.grade("reciprocal_link", "DR-0001 DR-0002 --clean=docs").startswith("pass")
