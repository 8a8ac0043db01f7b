"""The same work for Inspect AI, with its mock model and no sandbox. It runs in Inspect's own environment.

python inspect_task.py SESSIONS PARALLEL CALLS TASK STEP
"""

import sys
import tempfile

import inspect_ai
from inspect_ai import dataset, model, scorer, solver, tool, util

MOCK = "mockllm/model"
SESSIONS, PARALLEL, CALLS = map(int, sys.argv[1:4])
TASK, STEP = sys.argv[4:]


def next_step(messages, *_):
    if len([message for message in messages if message.role == "assistant"]) == CALLS:
        turn = model.ModelOutput.from_content(MOCK, "Done.")
    else:
        turn = model.ModelOutput.for_tool_call(MOCK, "bash", {"command": STEP})
    # Without a usage the mock would load a tokenizer and count.
    turn.usage = model.ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return turn


@scorer.scorer(metrics=[scorer.mean()])
def counted():
    async def count(state, target):
        lines = await util.sandbox().exec(["wc", "-l", "steps.txt"])
        return scorer.Score(value=int(lines.stdout.split()[:1] == [str(CALLS)]))

    return count


with tempfile.TemporaryDirectory() as logs:
    [log] = inspect_ai.eval(
        inspect_ai.Task(
            [dataset.Sample(TASK) for _ in range(SESSIONS)],
            solver=[solver.use_tools(tool.bash(timeout=120)), solver.generate()],
            scorer=counted(),
            sandbox="local",
        ),
        model.get_model(MOCK, custom_outputs=next_step),
        log_dir=logs,
        display="none",
        **dict.fromkeys(("max_samples", "max_connections", "max_subprocesses"), PARALLEL),
    )
    assert log.results.completed_samples == SESSIONS, log.error
    assert log.results.scores[0].metrics["mean"].value == 1, "a call did not run"
