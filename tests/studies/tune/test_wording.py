import pytest

from harness.campaign.conditions import Scope
from harness.common.errors import Refused
from harness.studies.tune.sources import Sources
from harness.studies.tune.wording import require_same_but_for_wording
from tests.support.contexts import context_of
from tests.support.tuning import tuned_project

TOOL = """#!/bin/sh
[ "$(cat out/1.txt)" = almost ] && rule=unfinished
echo '{"findings": [{"rule": "'$rule'", "message": "Finish it."}]}'
"""


async def check(root, edited, command="lint"):
    project = tuned_project(root, probes=1, held_out=0)
    project.write({"layers/tool/lint": TOOL, ".headwater/variants/v/lint": edited}).configure(
        layers={"tool": {"files": {"bin": "layers/tool"}, "bin": "bin"}},
        tune={"layers": {"tool": {"same": [command], "text": ["message"]}}},
    )
    async with context_of(project) as context:
        for _ in range(2):
            await require_same_but_for_wording(context, [Sources(context.builder, "tool").read("v")])
        return [note for note in context.store.notes(Scope("rehearsal")) if note.kind != "system"]


async def test_new_wording_passes_and_is_proved_once(tmp_path):
    assert len(await check(tmp_path, TOOL.replace("Finish it.", "Write done."))) == 1


@pytest.mark.parametrize(
    ("edited", "cause"),
    [
        (TOOL.replace("=unfinished", "=other"), "case wrong of PROBE-p1, `lint` differs in its findings"),
        (f'{TOOL}[ -z "$rule" ]\n', "case wrong .* its exit code"),
        (f"{TOOL}touch fixed\n", "the files that it writes"),
    ],
    ids=["findings", "exit code", "files"],
)
async def test_a_change_of_logic_on_any_case_is_refused(tmp_path, edited, cause):
    with pytest.raises(Refused, match=cause):
        await check(tmp_path, edited)


async def test_a_command_that_does_not_exist_proves_nothing(tmp_path):
    with pytest.raises(Refused, match="does not run on the pin"):
        await check(tmp_path, f"{TOOL}# More.\n", command="lnit")


def test_the_example_holds_each_verb_of_its_engine_to_the_same_results(example):
    verbs = {command.split()[1] for command in example.config.tune.layers["engine"].same}
    assert verbs == {"check", "explain", "route", "new", "taxonomy"}
