"""All that decides a probe's grades, as one value."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from harness.campaign.campaign import Campaign
from harness.campaign.config import Convention, Layer, Oracle
from harness.campaign.probe import Probe
from harness.campaign.records import Run
from harness.campaign.source import read_text
from harness.campaign.tree import Change, File, Tree, tree_digest
from harness.common.errors import Refused
from harness.common.value import digest
from harness.grading.held_tests import LISTED, listed_tests
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.disk import placed, read_source
from harness.workspace.patches import read_patches, written_by

# Raise it when a change to this package could change a grade: stored sessions are then graded again.
GRADING_VERSION = 2


@dataclass(frozen=True)
class StartTree:
    """The tree that a grading copy starts from."""

    tree: Tree
    digest: str


@dataclass(frozen=True)
class Rubric:
    probe: Probe
    oracles: Mapping[str, Oracle]
    held: Mapping[str, Tree]
    """The held files of each oracle."""
    base: StartTree
    engine_paths: tuple[str, ...]
    bins: tuple[str, ...]
    references: tuple[bytes, ...] = ()
    """The patches of the probe's reference cases, which show what the task asks a session to touch."""

    @cached_property
    def asked_for(self) -> frozenset[str]:
        """The files that a reference writes."""
        return frozenset(path for patch in self.references for path in written_by(patch))

    @cached_property
    def digest(self) -> str:
        probe = self.probe
        target = probe.examines or (probe.target_path if probe.expectation.endswith("opened") else None)
        held = {name: tree_digest(tree) for name, tree in self.held.items()}
        key = (probe.expectation, probe.answers, probe.expected, target)
        return digest(
            GRADING_VERSION,
            key,
            self.oracles,
            held,
            self.base.digest,
            self.engine_paths,
            self.bins,
            [File(patch).digest for patch in self.references],
        )


@dataclass(frozen=True)
class Submission:
    """What a session, or a case, hands in."""

    change: Change
    log: bytes
    commits: tuple[str, ...] | None = ()
    """The messages of its commits, or None if those were not recorded."""


@dataclass(frozen=True)
class ConventionRule:
    convention: Convention
    held: Tree

    @property
    def digest(self) -> str:
        return digest(GRADING_VERSION, self.convention, tree_digest(self.held))


@dataclass(frozen=True)
class ConventionRubric:
    rule: ConventionRule
    base: StartTree


def example_root() -> Path:
    """Returns the bundled campaign: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "example" if (package / "example").is_dir() else package.parent


def held_files(campaign: Campaign, name: str) -> dict[str, File]:
    """Returns an oracle's files by destination. An `oracles/NAME.py` that the campaign lacks is built in."""
    files: dict[str, File] = {}
    for destination, source in campaign.config.oracles[name].holds.items():
        path = campaign.root / source
        if not path.exists() and Path(source).parent == Path("oracles"):
            path = example_root() / source
        if not path.exists():
            raise campaign.source.error(["oracles", name, "holds"], f"the held file `{source}` is missing.")
        files |= placed(read_source(path), destination)
    if listing := campaign.config.oracles[name].tests:
        files[LISTED] = File(read_text(campaign.root / listing, listing).encode())
        if not listed_tests(files):
            raise campaign.source.error(["oracles", name, "tests"], f"`{listing}` lists no test.")
    return files


def convention_rule(campaign: Campaign, name: str) -> ConventionRule:
    convention, files = campaign.config.conventions[name], dict[str, File]()
    for destination, source in convention.holds.items():
        if not (campaign.root / source).exists():
            raise campaign.source.error(
                ["conventions", name, "holds"], f"the held file `{source}` is missing."
            )
        files |= placed(read_source(campaign.root / source), destination)
    return ConventionRule(convention, files)


def convention_digests(campaign: Campaign) -> dict[str, str]:
    return {name: convention_rule(campaign, name).digest for name in campaign.config.conventions}


class Rubrics:
    """The current rubric of each probe."""

    def __init__(self, builder: WorkspaceBuilder) -> None:
        self._builder = builder
        self._bases: dict[int, StartTree] = {}
        self._rubrics: dict[str, Rubric] = {}

    def of(self, probe: Probe) -> Rubric:
        tree = self._builder.grading_base(probe)
        # The tree is another one once its layers are built.
        if probe.id not in self._rubrics or self._rubrics[probe.id].base.tree is not tree:
            if id(tree) not in self._bases:
                self._bases[id(tree)] = StartTree(tree, tree_digest(tree))
            self._rubrics[probe.id] = rubric_on(self._builder.campaign, probe, self._bases[id(tree)])
        return self._rubrics[probe.id]


def rubric_on(campaign: Campaign, probe: Probe, base: StartTree) -> Rubric:
    """Returns a rubric with today's oracles and key, on any starting tree."""
    oracles = campaign.oracles_of(probe)
    engines = [layer for layer in campaign.config.layers.values() if layer.bin or layer.build]
    return Rubric(
        probe,
        oracles,
        {name: held_files(campaign, name) for name in oracles},
        base,
        # Oracles call the layers that bring commands, so no session's edit there counts.
        engine_paths=tuple(path for layer in engines for path in _programs(layer)),
        bins=tuple(layer.bin for layer in engines if layer.bin),
        references=tuple(read_patches(campaign.folder_of(probe), "reference").values()) if oracles else (),
    )


def _programs(layer: Layer) -> tuple[str, ...]:
    """Returns the paths of a layer's commands. Where those are built, its `paths` are a session's to edit."""
    if layer.build:
        return (*layer.files, *layer.outputs, *filter(None, [layer.bin]))
    return (*layer.paths, *layer.files)


def outdated_runs(campaign: Campaign, runs: Iterable[Run]) -> list[str]:
    """Returns the ids of the runs that `regrade` can grade again, and would grade by another rubric."""

    @cache
    def is_outdated(probe: str, start: str, grader: str) -> bool:
        # A rubric's digest depends on its tree's digest alone, so the tree need not be read.
        with suppress(Refused):
            return rubric_on(campaign, campaign.probes[probe], StartTree({}, start)).digest != grader
        return False

    conventions = convention_digests(campaign)
    return [
        run.id
        for run in runs
        if run.probes.keys() <= campaign.probes.keys()
        and (
            run.conventions != conventions
            or any(is_outdated(id, facts.start, facts.grader) for id, facts in run.probes.items())
        )
    ]
