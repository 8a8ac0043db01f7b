"""The seal looks inside archives, and takes out the lines that name a sealed document."""

import gzip
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import Refused
from harness.campaign.plan import Arm
from harness.campaign.tree import File
from harness.checks.solution import held_by_archives
from harness.runner.context import builder_for
from harness.workspace import archives
from harness.workspace.archives import PackedFiles
from tests.support.archives import tarred, zipped
from tests.support.project import small_project

NAMING = "The answer to PROBE-p1 is twelve. " * 9
HELD = "def test_it():\n    assert interest(days=12) == 340\n" * 3
NOISE = random.Random(0).randbytes(200_000)


@pytest.fixture
def project(tmp_path):
    return small_project(tmp_path, probes=2)


def files_of(project, *layers, probe="PROBE-p1"):
    campaign = project.campaign
    return builder_for(campaign).workspace(Arm(name="arm", layers=layers), campaign.probes[probe]).files


def reasons_of(project):
    builder = builder_for(project.campaign)
    return builder.seal.apply(builder.pin.tree)[1]


def test_an_archive_that_names_a_probe_goes_whatever_its_format_or_name(project):
    def forms(text):
        inner = {"notes.txt": text}
        return {
            "a.whl": zipped(inner),
            "a.bin": zipped({"inner.tgz": tarred({"deep.zip": zipped(inner)})}),
            "a.pyz": b"#!/usr/bin/env python\n" + zipped(inner),
            "a.txt.gz": gzip.compress(text.encode()),
            "name.zip": zipped({text[:30]: "x"}),
            "cut.tar.gz": tarred(inner | {"rest": NOISE})[:-50_000],
            **{f"a.tar.{each}": tarred(inner, each) for each in ("", "gz", "bz2", "xz")},
        }

    harmless = {f"tests/kept/{name}": data for name, data in forms("Ordinary test data. " * 9).items()}
    project.write(harmless | {f"tests/gone/{name}": data for name, data in forms(NAMING).items()})
    assert {path: file.data for path, file in files_of(project).items() if "tests/" in path} == harmless


def test_an_archive_with_a_held_file_an_answer_key_or_a_token_goes(project):
    token, shared = "madeUp9Zq7Xw2Lp5Rt8Vn3Kd4Bs", "Data that a held test and an ordinary one both read.\n"
    key = "The reminder goes out twelve days after the due date.\n"
    files = {
        "probes/p1/held/test_it.py": HELD,
        "probes/p1/held/data.txt": shared,
        "probes/p1/held/__init__.py": "",
        "tests/data.txt": shared,
        "key.txt": key,
        ".cursor/mcp.json": json.dumps({"TOKEN": token}),
        "sdist.tar.gz": tarred({"x-1.0/tests/test_it.py": HELD.replace("\n", "\r\n")}),
        "key.zip": zipped({"other-name": key}),
        "backup.zip": zipped({"env": f"T={token}"}),
        "data.zip": zipped({"data.txt": shared, "__init__.py": ""}),
    }
    project.write(files).configure(answer_keys={"PROBE-p1": ["key.txt"]})
    packed = {"sdist.tar.gz", "key.zip", "backup.zip", "data.zip"}
    assert files_of(project).keys() & packed == {"data.zip"}
    assert files_of(project, probe="PROBE-p2").keys() & packed == {"data.zip", "key.zip"}
    assert "x-1.0/tests/test_it.py" in reasons_of(project)["sdist.tar.gz"]


def test_a_layer_that_brings_such_an_archive_is_refused(project):
    with pytest.raises(Refused, match=r"hints\.zip, in arm arm, names PROBE-p1"):
        files_of(project.write({"layers/skill/hints.zip": zipped({"a": NAMING})}), "skill")


def test_an_archive_that_cannot_be_searched_stays_only_as_data(project, monkeypatch):
    monkeypatch.setattr(archives, "MOST_BYTES", 1 << 20)
    monkeypatch.setattr(archives, "MOST_FILES", 20)
    deep, locked = b"text", bytearray(zipped({"a": "text"}))
    for _ in range(5):
        deep = zipped({"a.zip": deep})
    locked[locked.index(b"PK\x01\x02") + 8] |= 1
    unread = {
        "bomb.gz": (gzip.compress(bytes(2 << 20)), "unpacks to over 1 MB"),
        "wide.zip": (zipped({str(n): bytes(600_000) for n in range(2)}), "unpacks to over 1 MB"),
        "many.zip": (zipped({str(n): "" for n in range(21)}), "over 20 files"),
        "deep.zip": (deep, "nests over 4"),
        "cut.zip": (zipped({"a": NOISE})[:999], "damaged"),
        "locked.zip": (bytes(locked), "encrypted"),
        "a.7z": (b"7z\xbc\xaf\x27\x1c....", "format is 7z"),
    }
    homes = ("dist", "tests/files", "data", "needed")
    project.write({f"{home}/{name}": data for home in homes for name, (data, _) in unread.items()})
    reasons = reasons_of(project.configure(generated=["needed"]))
    assert {path for path in reasons if path.startswith(homes)} == {f"dist/{name}" for name in unread}
    assert all(cause in reasons[f"dist/{name}"] for name, (_, cause) in unread.items())


SOUND = [
    zipped({"a": HELD, "b.gz": gzip.compress(b"b")}),
    *(tarred({"a": HELD}, c) for c in ("", "gz", "xz")),
]


@settings(max_examples=150, deadline=None)
@given(st.sampled_from(SOUND), st.lists(st.tuples(st.integers(0, 600), st.integers(0, 255)), max_size=4))
def test_damage_is_a_fault_and_never_a_crash(sound, changes):
    data = bytearray(sound)
    for at, byte in changes:
        data[at % len(data)] = byte
    archive = PackedFiles(bytes(data))
    assert HELD.encode() in [content for _, content in archive] or data != sound


def test_a_wheel_with_the_fix_in_it_is_found():
    line = "return principal * rate * days / 365"
    tree = {
        "dist/new.whl": File(zipped({"bills/late.py": f"def late():\n    {line}\n"})),
        "dist/old.whl": File(zipped({"bills/late.py": "def late():\n    return 0\n"})),
        "dist/other.whl": File(zipped({"other/late.py": line})),
    }
    (cause,) = held_by_archives({"src/bills/late.py": {line}}, tree)
    assert cause.startswith(f"dist/new.whl holds a line of the reference: `{line}`")


def test_the_lines_that_name_a_sealed_document_go_in_every_arm(project):
    kept = "- [Another](docs/a-late-reminder.md), DR-00120 and [the index](README.md)\n"
    index = [{"id": "DR-0012", "summary": "Twelve days."}, {"id": "DR-0013"}]
    files = {
        "docs/late-reminder.md": "---\nid: DR-0012\n---\nTwelve days.\n",
        "docs/runs/README.md": "PROBE-p2 was answered with seven.\n",
        "README.md": f"- [Twelve days](docs/late-reminder.md)\n{kept}- [Seven](docs/runs/README.md)\n",
        "index.json": json.dumps(index),
        "a.py": "# DR-0012 says twelve.\nRULE = 'DR-0012'\n",
        "tests/expected.md": "DR-0012\n",
        ".headwater/ids/dr/DR-0012": "late-reminder\n",
    }
    project.write(files).configure(answer_keys={"PROBE-p1": ["docs/late-*.md"]})
    for sealed in (files_of(project), files_of(project, "docs")):
        assert sealed["README.md"].text == kept and json.loads(sealed["index.json"].data) == index[1:]
        assert (sealed["a.py"].text, sealed["tests/expected.md"].text) == ("RULE = 'DR-0012'\n", "DR-0012\n")
        assert ".headwater/ids/dr/DR-0012" not in sealed
    other = files_of(project, probe="PROBE-p2")
    assert other["a.py"].text == files["a.py"] and other["README.md"].text.endswith(f"reminder.md)\n{kept}")
