"""Checks that a layer can have an effect, and that the arm without it is clean."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence

from harness.campaign.plan import Arm, Plan
from harness.campaign.probe import Probe
from harness.campaign.tree import is_under
from harness.checks.findings import Finding, Severity
from harness.common.errors import Refused
from harness.common.text import once, some
from harness.runner.context import RunContext
from harness.runner.identity import prompt_of
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.copies import CopyFinder
from harness.workspace.ties import is_plain_file, pointers_to, tellers_in
from harness.workspace.workspace import Workspace


def compared_layers(plan: Plan) -> set[str]:
    """Returns the layers in which a plan's arms differ. Where they differ in none, it is about them all."""
    arms = [arm for arm in plan.arms if not arm.null]
    every = {layer for arm in arms for layer in arm.layers}
    varied = {layer for layer in every if any(layer not in arm.layers for arm in arms)}
    varied |= {edit.layer for arm in arms for edit in arm.edits if edit.layer}
    return every if not varied or any(arm.freeze for arm in arms) else varied


def _contrasts(plan: Plan) -> Iterator[tuple[Arm, Arm]]:
    """Yields each two compared arms of which the first has layers that the second lacks."""
    for names in dict.fromkeys((each.treated, each.base) for each in plan.comparisons):
        more, fewer = sorted(map(plan.arm, names), key=lambda arm: -len(arm.layers))
        if set(more.layers) > set(fewer.layers) and not (more.null or fewer.null):
            yield more, fewer


def _inert(builder: WorkspaceBuilder, name: str, workspace: Workspace, prompts: Iterable[str]) -> str | None:
    cause = builder.why_inert(name, workspace, prompts)
    return cause and f"it can have no effect in these sessions: {cause}."


def require_effect(context: RunContext, plan: Plan) -> None:
    """Refuses a comparison whose two arms would give the model the same thing."""
    builder, probes = context.builder, context.campaign.probes
    prompts = {prompt_of(session, probes[session.probe]) for session in plan.sessions}
    for more, fewer in _contrasts(plan):
        workspace = builder.workspace(more, probes[plan.sessions[0].probe])
        causes = {n: _inert(builder, n, workspace, prompts) for n in more.layers if n not in fewer.layers}
        if all(causes.values()):
            raise Refused(" ".join(f"The layer {name} is refused, as {why}" for name, why in causes.items()))


def check_contrasts(context: RunContext, plan: Plan, probe: Probe) -> Iterator[Finding]:
    builder = context.builder
    for more, fewer in _contrasts(plan):
        review = _LayerReview(builder, builder.workspace(more, probe))
        off = set(more.layers) - set(fewer.layers)
        yield from (finding for name in more.layers if name in off for finding in review.of(name, off))


def check_controls(context: RunContext, arms: Sequence[Arm], probes: Sequence[Probe]) -> Iterator[Finding]:
    """Checks each layer as its scenario adds it, or else as `run --layer` would take it away."""
    config, builder = context.campaign.config, context.builder
    prompts = [probe.prompt(n + 1) for probe in probes for n in range(len(probe.phrasings))]
    for name, layer in config.layers.items():
        if layer.skip:
            yield Finding("delivery", f"layer {name}", f"it is skipped: {layer.skip}", "note", (name,))
    seen: set[str] = set()
    for arm in arms:
        scenario = config.scenarios.get(arm.scenario or "")
        added = set(arm.layers) - set(
            config.scenarios[scenario.base].layers if scenario and scenario.base else ()
        )
        if not (names := [name for name in arm.layers if name in added - seen]):
            continue
        workspace = builder.workspace(arm, probes[0])
        review = _LayerReview(builder, workspace)
        for name in names:
            if cause := _inert(builder, name, workspace, prompts):
                level: Severity = "failure" if scenario and scenario.base and len(added) == 1 else "note"
                yield Finding(
                    "delivery", f"layer {name}", f"a run of it is refused, as {cause}", level, (name,)
                )
            else:
                yield from review.of(name, added if scenario else config.needing([name]))
        seen.update(names)


class _LayerReview:
    """Finds what a workspace does not offer of a layer, and what would be left if that were taken out."""

    def __init__(self, builder: WorkspaceBuilder, workspace: Workspace) -> None:
        self._builder, self._workspace = builder, workspace
        self._finder = CopyFinder(workspace.files)
        self._mirrors = builder.composer.mirrors.among(workspace.files)
        self._tellers = tellers_in(workspace.files, builder.layout, workspace.set_up)

    def of(self, name: str, off: Collection[str]) -> Iterator[Finding]:
        """`off` is the layers that go when this one does."""
        for cause in self._unoffered(name):
            yield Finding("delivery", f"layer {name}", cause, "note", (name,))
        for cause in (*self._copies(name, off), *self._pointers(name, off), *self._stand_ins(name, off)):
            yield Finding("control", f"layer {name}", cause, "note", (name,))

    def _unoffered(self, name: str) -> Iterator[str]:
        """Yields the parts that the model is never offered, in a layer that can have an effect."""
        content = self._builder.pin.contents[name]
        # Beside a CLAUDE.md, an AGENTS.md is its twin or its import.
        is_plain = is_plain_file(content)
        parts = [part for part in content.set_up.parts if is_plain or part.kind != "memory file"]
        for cause in once(part.withheld for part in parts if part.withheld):
            names = (part.name for part in parts if part.withheld == cause)
            yield f"each of these {cause}: {some(names, 20)}."
        homes = [part.home for part in parts if part.kind == "skill"]
        folders = {posixpath.dirname(home) for home in homes}
        skills = (path for path in content.files if path.endswith("/SKILL.md") and is_under(path, folders))
        if deep := [posixpath.dirname(path) for path in skills if not is_under(path, homes)]:
            yield f"these skills lie too deep in their folder to be loaded: {some(deep, 20)}."

    def _gone(self, off: Collection[str]) -> set[str]:
        return {path for name in off for path in self._builder.pin.contents[name].files}

    def _copies(self, name: str, off: Collection[str]) -> Iterator[str]:
        files, gone, exact = self._workspace.files, self._gone(off), self._builder.composer.texts_of(name)
        copies = self._finder.copies(self._builder.pin.contents[name])
        mirrors = [path for path, layers in self._mirrors.items() if name in layers]
        copies = [copy for copy in copies if not is_under(copy.path, mirrors)]
        left = once(
            copy.home for copy in copies if copy.path not in gone and files[copy.path].digest not in exact
        )
        if left := [path for path in left if not is_under(path, set(left) - {path})]:
            owned = self._gone(self._builder.pin.contents)
            advice = "" if any(is_under(path, left) for path in owned) else " Add that to its `paths`."
            yield f"the arm without it can still read its text in {some(left, 20)}.{advice}"

    def _pointers(self, name: str, off: Collection[str]) -> Iterator[str]:
        content = self._builder.pin.contents[name]
        left = [
            (pointer, owners)
            for pointer in pointers_to(content, self._tellers)
            if not (owners := self._workspace.owners.get(pointer.teller.id, ()))
            or not set(owners) <= set(off)
        ]
        for pointer, owners in (each for each in left if each[0].directs):
            cause = f"{pointer.teller.title} names {pointer.title}, which the arm without it lacks."
            if not owners:
                cause += f" Make that a layer with `needs: [{name}]`."
            elif not is_plain_file(content) and name not in self._builder.campaign.config.needing(owners):
                cause += f" Give the layer {owners[0]} `needs: [{name}]`."
            yield cause
        if others := [pointer.teller.title for pointer, _ in left if not pointer.directs]:
            yield f"the arm without it may still meet its name, in {some(others)}."

    def _stand_ins(self, name: str, off: Collection[str]) -> Iterator[str]:
        if not self._builder.offers[name].memory:
            return
        gone, before = self._gone(off), {part.id for part in self._workspace.set_up.parts if part.withheld}
        after = self._builder.layout.parts_of(
            {p: f for p, f in self._workspace.files.items() if p not in gone}
        )
        if loaded := [part.name for part in after if part.id in before and not part.withheld]:
            yield f"the arm without it loads {some(loaded)} in its place. Add that to its `paths`."
