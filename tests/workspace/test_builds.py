"""Layers with a `build`, on a program that a shell command builds."""

import shutil

import pytest

from harness.campaign.plan import Arm, Edit
from harness.common.errors import Refused
from harness.grading.rubric import Rubrics
from harness.runner.builds import BuildFailed, run_builds
from harness.runner.context import builder_for
from harness.runner.options import Options
from harness.studies.tune.sources import Sources
from tests.support.project import small_project

pytestmark = pytest.mark.slow

ON, OFF = Arm(name="on", layers=("tool",)), Arm(name="off", layers=())
# No two builds give the same bytes. The listing shows what the command could see.
COMMAND = """\
{ cat src/main.sh; echo "# $(cat /proc/sys/kernel/random/uuid)" $(find . -type f | sort); } > out/tool
chmod +x out/tool"""


@pytest.fixture
def project(tmp_path):
    files = {
        "src/main.sh": "#!/bin/sh\necho one\n",
        "src/notes": "PROBE-p1 wants done.\n",
        "tool.conf": "a\n",
    }
    # The cache is shared with other tests, so each project builds something of its own.
    build = {"command": f"# {tmp_path}\n{COMMAND}", "sources": ["src"]}
    layers = {"tool": {"paths": ["tool.conf"], "bin": "out", "build": build}}
    return small_project(tmp_path).write(files).configure(layers=layers, tune={"layers": ["tool"]}).commit()


def workspace(builder, arm=ON):
    return builder.workspace(arm, builder.campaign.probes["PROBE-p1"])


async def built(project, *arms):
    """Returns the builder, and how many builds really ran."""
    builder, said = builder_for(project.campaign), []
    for arm in arms:
        workspace(builder, arm)
    await run_builds(builder, Options(), said.append)
    return builder, sum(line.startswith("Building the layer") for line in said)


async def test_a_layer_is_built_once_for_each_version_of_its_sealed_sources(project):
    planned = workspace(builder_for(project.campaign))
    builder, count = await built(project)
    own = workspace(builder)
    assert count == 1 and own.files["out/tool"].kind == "executable" and "out/tool" not in own.committed
    assert own.files["out/tool"].text.split(" ./")[1:] == ["out/tool", "src/main.sh\n"]
    assert own.offer.commands == builder.offers["tool"].commands == ("tool",)
    assert not planned.is_built and own.is_built and planned.digest == own.digest
    assert "src/main.sh" in workspace(builder, OFF).files and "out/tool" not in workspace(builder, OFF).files
    rubric = Rubrics(builder).of(project.campaign.probes["PROBE-p1"])
    assert "out/tool" in rubric.base.tree and set(rubric.engine_paths) == {"out"}

    again, count = await built(project.write({"README.md": "Changed.\n", "tool.conf": "b\n"}))
    assert count == 0 and workspace(again).files["out/tool"] == own.files["out/tool"]
    changed, count = await built(project.write({"src/main.sh": "#!/bin/sh\necho two\n"}))
    assert count == 1 and "echo two" in workspace(changed).files["out/tool"].text


async def test_a_branch_that_changes_a_source_is_a_variant_of_the_build_alone(project):
    project.git("switch", "--quiet", "--create", "louder")
    project.write({"src/main.sh": "#!/bin/sh\necho ONE\n"}).commit().git("switch", "--quiet", "main")
    arm = ON.replace(edits=Sources(builder_for(project.campaign), "tool").read("louder").edits)
    builder, count = await built(project, arm)
    pinned, varied = workspace(builder), workspace(builder, arm)
    assert count == 2 and "echo ONE" in varied.files["out/tool"].text and varied.digest != pinned.digest
    assert {path for path in pinned.files if pinned.files[path] != varied.files[path]} == {"out/tool"}
    broken = ON.replace(name="broken", edits=(Edit(path="src/main.sh", data=None, layer="tool"),))
    with pytest.raises(BuildFailed, match=r"(?s)tool, in arm broken, failed with exit code 1.*src/main\.sh"):
        await built(project, broken)


async def test_an_output_that_is_lying_around_reaches_neither_the_build_nor_an_arm(project):
    project.write({"out/tool": "#!/bin/sh\necho stale\n"})
    with pytest.raises(Refused, match=r"would replace all of `out`, which holds out/tool"):
        builder_for(project.campaign)
    build = {"command": f"# {project.root}\n[ -e out/tool ] || cp src/main.sh out/tool", "sources": ["."]}
    builder, _ = await built(project.configure(layers={"tool": {"build": build | {"outputs": ["out/tool"]}}}))
    assert "echo one" in workspace(builder).files["out/tool"].text
    assert "out/tool" not in workspace(builder, OFF).files


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        ({"command": "touch elsewhere"}, "wrote nothing at `out`"),
        ({"command": "sleep 60", "timeout_s": 0.2}, "took more than its `timeout_s`"),
        ({"command": "touch real; ln -s ../real out/tool"}, "makes out/tool a link to real"),
        ({"command": "printf PROBE-%s p1 > out/tool"}, "names PROBE-p1 in out/tool"),
        ({"command": "echo Hello. > CLAUDE.md", "outputs": ["CLAUDE.md"]}, "writes CLAUDE.md"),
        ({"sources": ["scr"]}, "`scr` is not in the tree"),
    ],
)
async def test_a_build_that_goes_wrong_is_refused_with_the_cause(project, build, cause):
    with pytest.raises(Refused, match=cause):
        await built(project.configure(layers={"tool": {"build": build}}))


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs Rust")
async def test_a_build_gets_this_machines_rust(project):
    manifest = '[package]\nname = "tool"\nversion = "0.1.0"\nedition = "2021"\n'
    project.write({"src/Cargo.toml": manifest, "src/src/main.rs": "fn main() {}\n"})
    command = "cargo build --manifest-path src/Cargo.toml && cp src/target/debug/tool out"
    builder, _ = await built(project.configure(layers={"tool": {"build": {"command": command}}}))
    assert workspace(builder).files["out/tool"].data.startswith(b"\x7fELF")
