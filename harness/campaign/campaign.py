"""A campaign: probe.yml and its probes, read and checked against each other."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from harness.campaign.config import HELD_OUT, Action, Config, FinalConfig, Oracle, Scenario, Tier, TuneConfig
from harness.campaign.probe import Probe, parse_probe, shelved_id
from harness.campaign.source import Source, Where, read_text, with_includes
from harness.campaign.tree import is_under
from harness.common.errors import Refused
from harness.common.text import nearest

CAMPAIGN_FILE = ".headwater/probe.yml"
OTHER_CAMPAIGN_FILE = ".headwater/campaign.yml"
"""The name to use beside Headwater's own engine, which reads probe.yml by another schema."""
CAMPAIGN_FILES = (OTHER_CAMPAIGN_FILE, CAMPAIGN_FILE)
"""The first of these that exists is the campaign file."""


@dataclass(frozen=True)
class Campaign:
    root: Path
    config: Config
    probes: Mapping[str, Probe]
    source: Source
    """The campaign file's name and text, for errors that point at a line."""
    shelved: Mapping[str, str] = field(default_factory=dict)
    """The names of the probes that are kept as a record, by id. They are sealed out, and never run."""

    def folder_of(self, probe: Probe) -> Path:
        """Returns the folder with a probe's start, references and cases."""
        return self.root / self.config.probes / probe.name

    @cached_property
    def actions(self) -> dict[str, Action]:
        """The grid's rows, in order."""
        return self.config.actions or {probe.action: Action() for probe in self.probes.values()}

    @cached_property
    def phases(self) -> tuple[TuneConfig | None, FinalConfig | None]:
        """The `tune` and `final` keys. They are checked on first use, since most commands do without them."""
        _check_phases(self)
        return self.config.tune, self.config.final

    @property
    def tune(self) -> TuneConfig:
        if (tune := self.phases[0]) is None:
            example = next(reversed(self.config.layers), "NAME")
            raise Refused(
                f"{self.source.name} tunes no layer. Add, for example, `tune: {{layers: [{example}]}}`."
            )
        return tune

    @property
    def final(self) -> FinalConfig:
        if (final := self.phases[1]) is None:
            raise Refused(
                f"{self.source.name} registers no final comparison. "
                "Name its two scenarios, as in `final: {treated: 1, base: 0}`."
            )
        return final

    @property
    def tuned_layers(self) -> tuple[str, ...]:
        tune, _ = self.phases
        return tuple(tune.layers) if tune else ()

    def require_tuned(self, *layers: str) -> None:
        for layer in layers:
            if layer not in self.config.layers:
                raise Refused(f"There is no layer `{layer}`. {nearest(layer, self.tune.layers)}")
            if layer not in self.tune.layers:
                raise Refused(
                    f"The layer {layer} is never tuned. `tune.layers` lists {', '.join(self.tune.layers)}."
                )

    @cached_property
    def requirements(self) -> str:
        """The text of `sandbox.requirements`, with the files that it includes."""
        path = self.config.sandbox.requirements
        return with_includes(path, lambda name: read_text(self.root / name, name)) if path else ""

    @cached_property
    def lock(self) -> str:
        """The text of `sandbox.lock`. A lock file may be larger than any file that a person writes."""
        path = self.config.sandbox.lock
        return read_text(self.root / path, path, most_bytes=64 << 20) if path else ""

    def with_agent(self, name: str | None, tools: tuple[str, ...] | None = None) -> "Campaign":
        """Returns the campaign with the agent that `--agent` names, and with any other tools."""
        agent = self.config.agent.replace(name=name or self.config.agent.name)
        agent = agent.replace(tools=tools) if tools else agent
        return replace(self, config=self.config.replace(agent=agent))

    def in_set(self, name: str) -> tuple[Probe, ...]:
        sets: dict[str, tuple[str, ...]] = {str(key): ids for key, ids in self.config.sets.items()}
        if name not in ("tuning", HELD_OUT):
            raise Refused(f"There is no set `{name}`. {nearest(name, ['tuning', HELD_OUT])}")
        return tuple(self.probes[id] for id in sorted(set(sets.get(name, ()))))

    def set_of(self, probe: str) -> str:
        """Returns a probe's set. Held-out wins if it is in both, so that no tuning command can reach it."""
        if probe in self.config.sets.get("held-out", ()):
            return HELD_OUT
        return "tuning" if probe in self.config.sets.get("tuning", ()) else ""

    def tier(self, name: str | None) -> tuple[str, Tier]:
        tiers = self.config.tiers
        name = self.config.default_tier if name is None else name
        if name is None and len(tiers) > 1:
            raise Refused(f"Choose a tier with --tier: {', '.join(tiers)}.")
        name = next(iter(tiers)) if name is None else name
        if name not in tiers:
            raise Refused(f"There is no tier `{name}`. {nearest(name, tiers)}")
        return name, tiers[name]

    def scenario(self, name: str) -> Scenario:
        if name not in self.config.scenarios:
            raise Refused(f"There is no scenario `{name}`. {nearest(name, self.config.scenarios)}")
        return self.config.scenarios[name]

    def oracles_of(self, probe: Probe) -> dict[str, Oracle]:
        """Returns the probe's own oracle, then the one that its row adds. All must pass."""
        names = (probe.oracle, self.actions[probe.action].also)
        return {name: self.config.oracles[name] for name in names if name}


def set_digest(ids: Iterable[str]) -> str:
    lines = "".join(f"{id}\n" for id in sorted(ids))
    return f"sha256:{hashlib.sha256(lines.encode()).hexdigest()}"


def campaign_file(root: Path) -> str | None:
    """Returns the name of the campaign file in a folder, if it has one."""
    return next((name for name in CAMPAIGN_FILES if (root / name).is_file()), None)


def find_root(start: Path) -> Path:
    for folder in (start, *start.parents):
        if campaign_file(folder):
            return folder
    raise Refused(
        f"There is no {CAMPAIGN_FILE} in {start} or above it. Start one with `headwater probe init`."
    )


def store_path(root: Path) -> Path:
    return Path(os.environ.get("HEADWATER_STORE") or root / ".headwater/runs").resolve()


def read_yaml(root: Path, name: str) -> Source:
    return Source(read_text(root / name, name), name)


def is_headwaters(source: Source) -> bool:
    """Says whether a file is the one that Headwater's own engine reads: no version, and money in cents."""
    data = source.data if isinstance(source.data, dict) and source.name == CAMPAIGN_FILE else {}
    tiers = data["tiers"].values() if isinstance(data.get("tiers"), dict) else ()
    return "version" not in data and any(isinstance(tier, dict) and "budget_cents" in tier for tier in tiers)


def campaign_source(root: Path) -> Source:
    source = read_yaml(root, campaign_file(root) or CAMPAIGN_FILE)
    if is_headwaters(source):
        raise Refused(
            f"{CAMPAIGN_FILE} belongs to Headwater's own engine. Run `headwater probe init`, "
            f"which leaves it as it is and brings its campaign over to {OTHER_CAMPAIGN_FILE}."
        )
    return source


def load_campaign(root: Path) -> Campaign:
    source = campaign_source(root)
    config = source.into(Config)
    _check_scenarios(config, source)
    if not (root / config.tree).is_dir():
        raise source.error(["tree"], f"the tree `{config.tree}` is not a folder.")
    probes: dict[str, Probe] = {}
    shelved: dict[str, str] = {}
    for path in probe_documents(root / config.probes):
        if isinstance(probe := read_probe(path, config, source.name), str):
            shelved[probe] = path.stem
        elif probes.setdefault(probe.id, probe) is not probe:
            raise Refused(f"{probe.file}: the id {probe.id} is also that of {probes[probe.id].file}.")
    campaign = Campaign(root, config, probes, source, shelved)
    _check_names(campaign)
    return campaign


def probe_documents(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.md") if path.stem.lower() != "readme")


def read_probe(path: Path, config: Config, campaign_name: str) -> Probe | str:
    """Returns the probe in a document, or only the id of one that is shelved."""
    file = f"{config.probes}/{path.name}"
    text = read_text(path, file)
    if (id := shelved_id(text, file)) and not any(id in ids for ids in config.sets.values()):
        return id
    probe = parse_probe(text, path.stem, config.probes)
    if config.actions and probe.action not in config.actions:
        raise Refused(f"{file}: unknown action `{probe.action}`. {nearest(probe.action, config.actions)}")
    if probe.oracle and probe.oracle not in config.oracles:
        raise Refused(
            f"{file}: {probe.id} names the oracle `{probe.oracle}`, which {campaign_name} lacks. "
            + nearest(probe.oracle, config.oracles)
        )
    return probe


def require_known(source: Source, where: Where, kind: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise source.error(where, f"unknown {kind} `{name}`. {nearest(name, known)}")


def _check_names(campaign: Campaign) -> None:
    config, source = campaign.config, campaign.source
    for name, ids in config.sets.items():
        for index, id in enumerate(ids):
            require_known(source, ["sets", name, index], "probe", id, campaign.probes)
    for key, ids_by_probe in (("leaks", config.leaks), ("answer_keys", config.answer_keys)):
        for id in ids_by_probe:
            require_known(source, [key, id], "probe", id, [*campaign.probes, *campaign.shelved])
    if config.default_tier is not None:
        require_known(source, ["default_tier"], "tier", config.default_tier, config.tiers)
    for layer, own in config.layers.items():
        for needed in own.needs:
            require_known(source, ["layers", layer, "needs"], "layer", needed, config.layers)
    for row, action in config.actions.items():
        if action.also:
            require_known(source, ["actions", row, "also"], "oracle", action.also, config.oracles)
        for layer in action.tuned:
            require_known(source, ["actions", row, "tuned"], "layer", layer, config.layers)


def _check_scenarios(config: Config, source: Source) -> None:
    exceptions = [name for name, scenario in config.scenarios.items() if scenario.exception]
    if len(exceptions) > 1:
        cause = f"scenarios {' and '.join(exceptions)} each claim the exception, and there is only one."
        raise source.error(["scenarios", exceptions[1], "exception"], cause)
    for name, scenario in config.scenarios.items():
        for layer in scenario.layers:
            require_known(source, ["scenarios", name, "layers"], "layer", layer, config.layers)
            if lacking := [needed for needed in config.layers[layer].needs if needed not in scenario.layers]:
                cause = f"scenario {name} has {layer} and lacks {', '.join(lacking)}, which that needs."
                raise source.error(["scenarios", name, "layers"], cause)
        if scenario.base is None:
            continue
        require_known(source, ["scenarios", name, "base"], "scenario", scenario.base, config.scenarios)
        own, base = set(scenario.layers), set(config.scenarios[scenario.base].layers)
        if base - own:
            cause = f"scenario {name} lacks {', '.join(sorted(base - own))}, which its base has."
            raise source.error(["scenarios", name], cause)
        added = len(own - base)
        if added == 0 or (added > 1 and not scenario.exception):
            raise source.error(
                ["scenarios", name],
                f"scenario {name} adds {added} layers to its base. A scenario adds exactly one layer, "
                "except one that is marked `exception: full-stack`.",
            )


def _check_phases(campaign: Campaign) -> None:
    config, source = campaign.config, campaign.source
    for name, rules in config.tune.layers.items() if config.tune else ():
        require_known(source, ["tune", "layers", name], "layer", name, config.layers)
        for path, rows in rules.rows.items():
            where = ["tune", "layers", name, "rows", path]
            if not is_under(path, (*config.layers[name].paths, *config.layers[name].files)):
                raise source.error(where, f"`{path}` is not the workspace path of a file of layer {name}.")
            for row in rows:
                require_known(source, where, "action", row, campaign.actions)
    if final := config.final:
        bought = {"treated": final.treated, "base": final.base, "anchor": final.anchor}
        for key, scenario in (*bought.items(), *(("from_tuning", name) for name in final.from_tuning)):
            if scenario is not None:
                require_known(source, ["final", key], "scenario", scenario, config.scenarios)
        if len(set(bought.values())) < len(bought):
            raise source.error(["final"], "`treated`, `base` and `anchor` must be different scenarios.")
