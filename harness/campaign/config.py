"""The keys of the campaign file."""

import posixpath
import shlex
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from harness.campaign.conditions import HOSTED, origin
from harness.campaign.tree import is_under
from harness.common.value import Value

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(Value):
    """One entry of `prices` in probe.yml, in dollars for a million tokens.

    A cache price that is left out is the API's usual multiple of `input`: 0.1, 1.25 and 2.
    """

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write_5m: Dollars | None = None
    cache_write_1h: Dollars | None = None
    context_window: int | None = Field(default=None, gt=0)


Saturation = Literal["cell", "row", "none"]
Design = Literal["fixed", "sequential", "paired"]
SessionCount = Annotated[int, Field(ge=1, le=20_000)]


def _by_name(layers: Any) -> Any:
    """Reads a list of names as layers with the default rules."""
    if isinstance(layers, list) and all(isinstance(name, str) for name in layers):
        return {name: {} for name in layers}
    return {name: rules or {} for name, rules in layers.items()} if isinstance(layers, dict) else layers


class TunedLayer(Value):
    rows: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The rows that a file of the layer can bear on, by its path in the workspace. By default, all."""
    same: tuple[str, ...] = ()
    """Commands whose exit codes, JSON output and edits a variant may not change, on any case."""
    text: tuple[str, ...] = ()
    """Keys of that JSON which hold wording, and so may change."""


class TuneConfig(Value):
    """The settings of phase A."""

    layers: Annotated[dict[str, TunedLayer], BeforeValidator(_by_name), Field(min_length=1)]
    folder: str = ".headwater/variants"
    """Where variants are looked up by name."""
    variants: int = Field(default=4, ge=1, le=100)
    """The most in one screen."""
    screen: SessionCount = 22
    confirm: SessionCount = 145
    measure: SessionCount = 145
    """The sessions in each arm of a layer's registered comparison."""


class FinalConfig(Value):
    """The settings of phase B."""

    treated: str
    base: str
    sessions: SessionCount = 72
    """The sessions for each row in each of the two scenarios."""
    saturation: Saturation = "cell"
    stop_at: SessionCount = 24
    anchor: str | None = None
    anchor_sessions: SessionCount = 145
    from_tuning: tuple[str, ...] = ()
    """Scenarios whose rates the table takes from phase A."""


def _inside(path: str) -> str:
    clean = posixpath.normpath(path.replace("\\", "/"))
    if clean.startswith(("/", "~")) or {"..", ".git"} & set(clean.split("/")):
        raise ValueError(f"`{path}` must be a relative path that stays inside the repository.")
    return clean


def _below_the_root(path: str) -> str:
    if path == ".":
        raise ValueError("name a path below the root, not the root itself.")
    return path


def _words(command: str) -> str:
    if not shlex.split(command):
        raise ValueError("the command is empty.")
    return command


def _holds(value: Any) -> Any:
    """Reads a list of paths and `destination: source` pairs as one mapping."""
    value = _listed(value)
    if not isinstance(value, list):
        return value
    held: dict[Any, Any] = {}
    for item in value:
        held |= item if isinstance(item, dict) else {str(item): item}
    return held


def _as_command(value: Any) -> Any:
    return {"command": value} if isinstance(value, str) else value


def _mock(url: str) -> str:
    if (found := origin(url)) in (None, HOSTED):
        raise ValueError(
            f"give the address of your own mock server, such as http://127.0.0.1:8080, not `{url}`."
        )
    return str(found)


def _listed(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str) else value


Inside = Annotated[str, AfterValidator(_inside)]
Below = Annotated[Inside, AfterValidator(_below_the_root)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Paths = Annotated[tuple[Inside, ...], BeforeValidator(_listed)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]

RunnerName = Literal["pytest", "unittest", "cargo-test", "go-test", "node-test", "junit"]

DEFAULT_AGENT = "claude-code"
DEFAULT_MODEL = "claude-sonnet-5"
DEFAULT_TOOLS = ("default",)
"""The value of `agent.tools` that leaves the choice to the agent."""
PROBES = "probes"
TUNING = "tuning"
HELD_OUT = "held-out"


class AgentConfig(Value):
    name: str = DEFAULT_AGENT
    model: str
    tools: Names = DEFAULT_TOOLS
    """The agent's own tools. MCP tools come on top."""


class SandboxConfig(Value):
    packages: Names = ()
    requires: Names = ()
    requirements: Inside | None = None
    lock: Inside | None = None
    """A lock file, or a file of constraints, that sets the versions of the Python packages."""
    runners: Annotated[tuple[RunnerName, ...], BeforeValidator(_listed)] = ()
    """The project's test runners. Each brings its toolchain and the project's dependencies."""
    npm: Names = ()
    wheels: Names = ()
    setup: str = ""
    mounts: dict[str, str] = Field(default_factory=dict)
    image: str | None = None
    memory_gb: float = Field(default=4, gt=0, le=65536)


class Action(Value):
    graded_by: Literal["oracle", "grader"] | None = None
    probes_per_set: int | None = Field(default=None, ge=0)
    tuned: Names = ()
    also: str | None = None
    harm_only: bool = False


class Sample(Value):
    """The one MCP call that a rehearsal may make."""

    tool: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    server: str | None = None


class HookEntry(Value):
    """Picks hooks out of the tree's own settings file, or out of the layer's plugin."""

    event: str
    command: str | None = None
    matcher: str | None = None


class Build(Value):
    """A command that makes files of a layer, once for each version of its sources."""

    command: Annotated[str, AfterValidator(_words)]
    sources: Paths = ()
    """The paths of the tree that it reads. By default, the layer's `paths`."""
    outputs: Annotated[tuple[Below, ...], BeforeValidator(_listed)] = ()
    """The files and folders that the layer gets from it. By default, the layer's `bin`."""
    timeout_s: Positive = 3600


class Layer(Value):
    paths: Paths = ()
    files: dict[Inside, str] = Field(default_factory=dict)
    hooks: tuple[HookEntry, ...] = ()
    servers: Names = ()
    bin: Inside | None = None
    build: Annotated[Build | None, BeforeValidator(_as_command)] = None
    sample: Sample | None = None
    outside: bool = False
    variables: Names = ()
    plugin: Inside | None = None
    """The folder of the workspace to load as a plugin."""
    needs: Names = ()
    """The layers without which no arm has this one."""
    skip: str | None = Field(default=None, min_length=1)
    """Why no arm has this layer for now."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The paths that its build writes."""
        return (self.build.outputs or (self.bin or "",)) if self.build else ()

    @property
    def sources(self) -> tuple[str, ...]:
        """The paths of the tree that its build names. They stay when the layer is off, unless it has them."""
        return self.build.sources if self.build else ()

    def shows(self, path: str) -> bool:
        """Says whether an edit there shows in a workspace. One to a mere source changes only the build."""
        return not is_under(path, self.sources) or is_under(path, (*self.paths, *self.files))

    @property
    def picks_parts(self) -> bool:
        return bool(self.hooks or self.servers or any(self.is_in_plugin(path) for path in self.paths))

    def is_in_plugin(self, path: str) -> bool:
        return self.plugin is not None and is_under(path, [self.plugin])

    def brings(self, path: str) -> bool:
        """Says whether `files` puts something at this path, in it or around it."""
        return is_under(path, self.files) or any(is_under(destination, [path]) for destination in self.files)

    @model_validator(mode="after")
    def _has_content(self) -> "Layer":
        if not (self.paths or self.files or self.hooks or self.servers or self.plugin or self.build):
            raise ValueError("a layer needs `paths`, `files`, `hooks`, `servers` or `plugin`, or a `build`.")
        if self.build and not (self.build.outputs or self.bin not in (None, ".")):
            raise ValueError("say what its `build` makes, with `build.outputs` or with the layer's `bin`.")
        if self.variables and not self.outside:
            raise ValueError("only a layer with `outside: true` can be given `variables`.")
        return self


class Scenario(Value):
    layers: Names = ()
    base: str | None = None
    exception: Literal["full-stack"] | None = None


class Oracle(Value):
    command: Annotated[str, AfterValidator(_words)]
    parser: Literal["exit", RunnerName] = "exit"
    tests: Inside | None = None
    """A file that lists the tests which must pass, one on each line. No other test then counts."""
    paths: Names = ()
    holds: Annotated[dict[Inside, Inside], BeforeValidator(_holds)] = Field(default_factory=dict)
    """The source in the campaign of each held file, by its destination in the grading copy."""
    timeout_s: Positive = 300

    @model_validator(mode="after")
    def _can_read_its_tests(self) -> "Oracle":
        if self.tests and self.parser == "exit":
            raise ValueError("`tests` needs a `parser` that reports each test, such as pytest or junit.")
        return self


class Convention(Value):
    """A command that exits 0 if a session followed a rule, and 1 if it did not."""

    command: Annotated[str, AfterValidator(_words)]
    holds: Annotated[dict[Inside, Inside], BeforeValidator(_holds)] = Field(default_factory=dict)
    timeout_s: Positive = 300


class CaseScripts(Value):
    folder: Below
    """Holds NAME.sh for the oracle NAME, whose shell functions each make one case."""
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], str] = Field(default_factory=dict)


class Tier(Value):
    budget_usd: Dollars
    session_cost_usd: Positive | None = None
    """The estimate for a session until live ones are on record. By default it follows the model's prices."""
    session_cap_usd: Positive = 3
    max_turns: int = Field(default=80, ge=1)
    timeout_s: Positive = 1800
    repetitions: int = Field(default=2, ge=1)
    design: Design = "fixed"


def reached(links: Mapping[str, Iterable[str]], start: Iterable[str]) -> set[str]:
    """Returns the names to start from, and all that the links lead to from those."""
    found = set(start)
    while more := {target for name in found for target in links.get(name, ())} - found:
        found |= more
    return found


class Config(Value):
    version: Annotated[Literal["1"], BeforeValidator(str)]
    tree: Inside = "."
    probes: Below = PROBES
    """The folder of the probes' documents and cases."""
    agent: AgentConfig
    sandbox: SandboxConfig = SandboxConfig()
    actions: dict[str, Annotated[Action, BeforeValidator(lambda row: row or {})]] = Field(
        default_factory=dict
    )
    tooling: Paths = ()
    generated: Paths = ()
    layers: dict[str, Layer]
    scenarios: dict[str, Scenario] = Field(default_factory=dict)
    oracles: dict[str, Oracle] = Field(default_factory=dict)
    conventions: dict[str, Annotated[Convention, BeforeValidator(_as_command)]] = Field(default_factory=dict)
    case_scripts: CaseScripts | None = None
    sets: dict[Literal["tuning", "held-out"], Names]
    frozen: dict[Literal["held-out"], str] = Field(default_factory=dict)
    leaks: dict[str, Names] = Field(default_factory=dict)
    tiers: dict[str, Tier] = Field(min_length=1)
    default_tier: str | None = None
    prices: dict[str, Price] = Field(default_factory=dict)
    mocks: Annotated[tuple[Annotated[str, AfterValidator(_mock)], ...], BeforeValidator(_listed)] = ()
    """The upstreams that cost nothing, so that runs against them use none of a tier's budget."""
    base_invalidators: Names = ()
    instrument: Paths = ()
    folds: Paths = ()
    answer_keys: dict[str, Paths] = Field(default_factory=dict)
    tune: TuneConfig | None = None
    final: FinalConfig | None = None

    def needing(self, names: Iterable[str]) -> set[str]:
        """Returns these layers and all that need one of them, directly or not."""
        needers: dict[str, list[str]] = {name: [] for name in self.layers}
        for name, layer in self.layers.items():
            for needed in layer.needs:
                needers.setdefault(needed, []).append(name)
        return reached(needers, names)

    @property
    def outputs(self) -> list[str]:
        """The paths that builds write. Whatever the tree has there is in no workspace."""
        return [path for layer in self.layers.values() for path in layer.outputs]

    @property
    def usable(self) -> tuple[str, ...]:
        """The layers that an arm can have: those that are not skipped, and need none that is."""
        gone = self.needing(name for name, layer in self.layers.items() if layer.skip)
        return tuple(name for name in self.layers if name not in gone)
