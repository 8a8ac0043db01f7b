"""What a study asks for: arms, sessions and registered comparisons."""

import json
import random
from collections.abc import Sequence
from typing import Literal, TypeVar

from pydantic import Field, JsonValue

from harness.campaign.config import Design
from harness.campaign.probe import Probe
from harness.common.text import joined
from harness.common.value import Value, digest

V = TypeVar("V", bound=Value)

MOST_SESSIONS = 100_000


class Edit(Value):
    """Replaces one file, or removes it when `data` is None."""

    path: str
    """The file's path, relative to the workspace."""
    data: bytes | None
    executable: bool = False
    layer: str | None = None
    """The layer to edit before it is merged with the others. None edits the finished workspace."""


class Cutoff(Value):
    """Switches something off before a turn, which counts from one."""

    what: Literal["hooks", "mcp", "all"]
    at_turn: int = Field(ge=1)


class Arm(Value):
    name: str
    layers: tuple[str, ...]
    scenario: str | None = None
    edits: tuple[Edit, ...] = ()
    freeze: Cutoff | None = None
    null: bool = False
    """An agent that does nothing and costs nothing."""
    # It is stored only when set, so that the runs of format 1 keep their ids.
    paired: bool = Field(default=False, exclude_if=lambda paired: not paired)
    """Whether its sessions share the model's replies with the others of their pairs."""
    model: str | None = Field(default=None, exclude_if=lambda model: not model)
    """The model to run in place of the campaign's."""
    ref: str | None = Field(default=None, exclude_if=lambda ref: not ref)
    """The commit whose set-up it has in place of today's."""
    until: str | None = Field(default=None, exclude_if=lambda skill: not skill)
    """A skill. Each session ends as soon as that has fired, and is judged by whether it did."""
    label: str = Field(default="", exclude_if=lambda label: not label)
    """Its name in text, if the one that `Plan.label` works out will not do."""


class Session(Value):
    """One planned session. Those that differ only in `arm` are a pair."""

    arm: str
    probe: str
    phrasing: int
    repetition: int
    purpose: str = "measure"
    """What the session is for. It is reused only for that, so a screen's never counts in a confirmation."""
    prompt: str | None = None
    """A prompt to use in place of the probe's own."""
    reuse: str | None = None
    """The id of a recorded session that stands in for this one, though its tree has changed since."""

    @property
    def pair(self) -> tuple[str, int, int]:
        return self.probe, self.phrasing, self.repetition


class Comparison(Value):
    treated: str
    base: str
    label: str = ""
    probes: tuple[str, ...] | None = None
    """The probes to compare on, or None for all that the plan runs."""


class Plan(Value):
    study: str
    title: str
    tier: str
    seed: int
    arms: tuple[Arm, ...]
    sessions: tuple[Session, ...]
    """The most that may run, in the order of launch."""
    comparisons: tuple[Comparison, ...] = ()
    stopping: Literal["fixed", "sequential", "paired", "cell", "row", "ceiling"] = "fixed"
    """The rule that says which sessions are still wanted. Under `ceiling`, the plan follows the money."""
    stop_at: int | None = None
    """The size at which a saturated cell stops, under the rules `cell` and `row`."""
    awaits: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    """The conventions that must be settled too, before the rule `paired` gives up on a result."""
    decides_keep: bool = False
    """Whether the keep rule is applied to it, so that a sequential design must stop by that rule."""
    registered: bool = False
    """Whether it compares whole layers over the whole tuning set, on sessions that selected nothing."""
    opens_held_out: bool = False
    """Whether it may run held-out probes. Their sessions can be read once it is complete."""
    factors: dict[str, tuple[str, ...]] = Field(default_factory=dict, exclude_if=lambda factors: not factors)
    """In an audit, the layers that are switched together, by the name of their row. Its arms are drawn."""
    series: str = Field(default="", exclude_if=lambda series: not series)
    """A digest of all that it asks. If it has one, its run keeps its id and its ceiling as it grows."""
    detail: dict[str, JsonValue] = Field(default_factory=dict)
    """What the study's own reader needs."""

    def detail_as(self, model: type[V]) -> V:
        return model.model_validate_json(json.dumps(self.detail))

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    def label(self, name: str) -> str:
        """Returns an arm's name in text, such as "with hooks". JSON and exports use its `name`."""
        if name in self.factors:
            return f"with {name}"
        arm = self.arm(name)
        if arm.label:
            return arm.label
        if len(self.arms) == 2 and len(self.comparisons) == 1:
            own, other = (each.layers for each in sorted(self.arms, key=lambda each: each is not arm))
            more, fewer = ([x for x in a if x not in b] for a, b in ((own, other), (other, own)))
            if bool(more) != bool(fewer):
                return f"{'with' if more else 'without'} {joined(more or fewer)}"
        return f"scenario {name}" if arm.scenario == name else name

    def place(self, name: str) -> str:
        """Returns the words that put a session in an arm, such as "with hooks" or "in scenario 4"."""
        label = self.label(name)
        return label if label.startswith(("with ", "without ")) else f"in {label}"

    def sides_of(self, arm: Arm) -> list[str]:
        """Returns the names under which an arm's sessions count: its own, or in an audit its layers'."""
        if not self.factors:
            return [arm.name]
        return [name for name, layers in self.factors.items() if layers[0] in arm.layers]

    @property
    def is_paired(self) -> bool:
        """Whether its arms share replies, so that only an interval for pairs is valid."""
        return any(arm.paired for arm in self.arms)

    def under(self, design: Design) -> "Plan":
        """Returns the plan with arms that share replies, if that is the design."""
        arms = tuple(arm.replace(paired=design == "paired") for arm in self.arms)
        return self.replace(arms=arms)

    @property
    def cells(self) -> list[tuple[Arm, str]]:
        """Each arm with each probe that it runs."""
        arms = {arm.name: arm for arm in self.arms}
        return [(arms[arm], probe) for arm, probe in dict.fromkeys((s.arm, s.probe) for s in self.sessions)]

    @property
    def probes(self) -> list[str]:
        return sorted({session.probe for session in self.sessions})


def draw(seed: int, *subject: object) -> random.Random:
    """Returns a random stream for one subject, so that no draw depends on the order of the others."""
    return random.Random(digest(seed, *subject))


def phrasing_for(probe: Probe, repetition: int, seed: int) -> int:
    """Repetitions cycle through the phrasings from a drawn first one, which spreads them evenly."""
    first = draw(seed, "phrasing", probe.id).randrange(len(probe.phrasings))
    return (first + repetition - 1) % len(probe.phrasings) + 1


def paired(
    arms: Sequence[str], probes: Sequence[Probe], count: int, seed: int, purpose: str = "measure"
) -> tuple[Session, ...]:
    """Draws `count` sessions for each arm, spread so that no two probes differ by more than one.

    Pairs are adjacent and repetitions follow one another, so the schedule is balanced wherever it is cut,
    and a larger count begins with the sessions of a smaller one.
    """
    sessions: list[Session] = []
    for done in range(0, count, len(probes)):
        repetition = done // len(probes) + 1
        order = sorted(probes, key=lambda probe: digest(seed, "order", repetition, probe.id))
        for probe in order[: count - done]:
            phrasing = phrasing_for(probe, repetition, seed)
            sessions += [
                Session(arm=arm, probe=probe.id, phrasing=phrasing, repetition=repetition, purpose=purpose)
                for arm in sorted(arms, key=lambda arm: digest(seed, repetition, probe.id, arm))
            ]
    return tuple(sessions)
