"""Each generic oracle passes one tree and fails another, and keeps its contract."""

import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from harness.authoring.checks.bench import Checker, collected
from harness.authoring.checks.cases import try_case
from harness.authoring.checks.report import Finding
from harness.campaign.campaign import Campaign
from harness.campaign.config import Oracle
from harness.campaign.probe import Probe
from harness.campaign.tree import overlay, split, tree_digest
from harness.common.errors import Refused
from harness.grading.cases import Case, read_cases
from harness.grading.rubric import Rubric, StartTree, example_root
from harness.workspace.disk import placed, read_source
from harness.workspace.patches import patch_change

FIXTURES = "oracles/fixtures"
_IMPORTED = re.compile(rb"^\s*(?:from|import) (\w+)", re.MULTILINE)


def fixture_names(campaign: Campaign) -> list[str]:
    folders = (path for path in campaign.root.glob(f"{FIXTURES}/[!._]*") if path.is_dir())
    return sorted(folder.name for folder in folders if folder.name != "tree")


def held_scripts(campaign: Campaign, probes: Collection[Probe]) -> set[str]:
    """The names of the scripts in oracles/ that these probes hold."""
    oracles = (oracle for probe in probes for oracle in campaign.oracles_of(probe).values())
    sources = (Path(source) for oracle in oracles for source in oracle.holds.values())
    return {source.stem for source in sources if source.parent == Path("oracles")}


def check_generic(checker: Checker) -> Iterator[Finding]:
    campaign = checker.context.campaign
    for name in fixture_names(campaign):
        script = campaign.root / f"oracles/{name}.py"
        if script.is_file() and (named := checker.context.builder.seal.named_probe(script.read_bytes())):
            yield Finding(
                "fixtures", f"oracles/{name}.py", f"it names {named}. A generic oracle names no probe."
            )
    scripts = {
        path.stem: path.read_bytes() for path in campaign.root.glob("oracles/[!._]*.py") if path.is_file()
    }
    # A module that another script imports is no oracle, and is tried through that one.
    imported = {name.decode() for code in scripts.values() for name in _IMPORTED.findall(code)}
    for name in sorted(scripts.keys() - imported - set(fixture_names(campaign))):
        cause = f"it has no fixtures, so only its probes' cases try it. Add them in {FIXTURES}/{name}/."
        yield Finding("fixtures", f"oracles/{name}.py", cause, "note")


async def check_fixture(checker: Checker, name: str, any_probe: Probe) -> list[Finding]:
    script = f"oracles/{name}.py"
    try:
        cases = read_cases(checker.context.campaign.root / FIXTURES / name, "pass", "fail")
        rubric = _rubric(checker, name, any_probe)
    except Refused as error:
        return [Finding("fixtures", script, str(error))]

    async def one(case: Case) -> list[Finding]:
        faults = await try_case(checker, rubric, case, strict=True)
        return [Finding("fixtures", script, f"the fixture `{case.name}` {fault}") for fault in faults]

    lacking = [
        Finding("fixtures", script, f"{FIXTURES}/{name}/ has no `{stem}*` case. Add one.")
        for stem, passes in (("pass", True), ("fail", False))
        if all(case.passes != passes for case in cases)
    ]
    return lacking + await collected(map(one, cases))


def _rubric(checker: Checker, name: str, any_probe: Probe) -> Rubric:
    """The fixture's tree and script, with the campaign's own engine."""
    root, folder = checker.context.campaign.root, f"{FIXTURES}/{name}"
    engine = checker.context.rubrics.of(any_probe)
    shared = read_source(root / FIXTURES / "tree") if (root / FIXTURES / "tree").is_dir() else {}
    own = read_source(root / folder)
    tree = overlay(shared, split(engine.base.tree, engine.engine_paths)[0])
    if "start.patch" in own:
        tree = overlay(tree, patch_change(tree, own["start.patch"].data))
    held = placed({path: file for path, file in own.items() if not path.startswith(("pass", "fail"))}, folder)
    for script in (*example_root().glob("oracles/*.py"), *root.glob("oracles/*.py")):
        held |= placed(read_source(script), f"oracles/{script.name}")
    if f"oracles/{name}.py" not in held:
        raise Refused(f"it is missing, though {folder}/ is there. Add the script, or remove the folder.")
    arguments = ["--args", f"{folder}/args"] if "args" in own else []
    return replace(
        engine,
        probe=any_probe.replace(expectation="patched", answers=(), expected=()),
        oracles={name: Oracle(command=shlex.join(["python", f"oracles/{name}.py", *arguments]))},
        held={name: held},
        base=StartTree(tree, tree_digest(tree)),
    )
