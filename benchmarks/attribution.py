"""How long a large frame takes to plan, and how often a passage that a model ignores reads `carried`.

python -m benchmarks.attribution
"""

import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness.studies.attribute import attribution_plan
from harness.studies.attribute.design import TrialDesign
from harness.studies.attribute.finding import read_finding
from tests.support.tuning import builder_of
from tests.support.why import asking_project, record, span, write_frame

SPANS = 1000
FRAMES = 10_000


def planning(root: Path) -> None:
    lines = [f"Line {number:04} says nothing about any room." for number in range(SPANS)]
    project = asking_project(root).write({"docs/many.md": "\n".join(lines)})
    spans = {f"s{number}": span(line, "docs/many.md", kind="line") for number, line in enumerate(lines)}
    for anchors in (1, 100):
        path = write_frame(project, spans, anchors=list(spans)[:anchors], interventions={"sham": 5})
        builder, started = builder_of(project), time.process_time()
        attribution_plan(builder, path)
        print(f"{SPANS} spans, {anchors} anchors, 5 shams: {time.process_time() - started:.2f} CPU-seconds")


def false_credit(root: Path) -> None:
    """The model gives one of two answers by the toss of a coin, whatever it reads."""
    project, draw = asking_project(root), random.Random(0)
    for quorum in (3, 5):
        path = write_frame(project, quorum=quorum)
        plan = attribution_plan(builder_of(project), path)
        design, counts = TrialDesign.model_validate(plan.detail), Counter[str]()
        for _ in range(FRAMES):
            records = [record(session, None, draw.choice(["north", "south"])) for session in plan.sessions]
            finding = read_finding(design, records, lambda record: "")
            counts["stopped" if "holds zero" in finding.reason else finding.category] += 1
        carried, unguarded = counts["carried"] / FRAMES, (counts["carried"] + counts["stopped"]) / FRAMES
        print(f"quorum {quorum}: carried {carried:.1%}; {unguarded:.1%} without the interval of the move")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        planning(Path(first))
        false_credit(Path(second))
