"""Turns the campaign of Headwater's own `probe.yml` into ours, and says what is left behind."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.authoring.adopt.schema import TheirFile, TheirLayer, TheirOracle, unknown_keys
from harness.authoring.adopt.shelf import read_shelf
from harness.campaign.campaign import CAMPAIGN_FILE
from harness.campaign.config import DEFAULT_AGENT, DEFAULT_MODEL
from harness.campaign.source import Source
from harness.campaign.tree import File, Tree, parents, split
from harness.common.text import once, plural, some
from harness.common.value import Json
from harness.grading.runners import RUNNERS
from harness.sandbox.protocol import WORKSPACE

# Their scripts know these places and this row. Their file does not.
_ARMS = "tools/probe/arms"
_CASES = "tools/probe/oracle-cases"
_HOOK_ORACLE = "tools/probe/oracles/no-hook-warning.sh"
_CONTROL_ROW = "ungoverned_control"

_LOG_VARIABLE = "HEADWATER_ORACLE_HARNESS_LOG"
_CARGO = RUNNERS["cargo-test"]
_CARGO_OUTPUT = re.compile(r"(?P<home>(?:.+/)?)target/(?P<profile>[\w-]+)/(?P<name>[\w-]+)")
_CALLS_CARGO = re.compile(r"^[^#\n]*\bcargo\b", re.MULTILINE)
_CARGO_SETTINGS = ("rust-toolchain", "rust-toolchain.toml", ".cargo/config.toml")
_COMPILING_SECONDS = 1800
_INSTEAD = {
    r"tiers\.\*\.(arms|ablation|components)": "Use `run --scenario` or `run --layer` for those arms.",
    "power": "A run's estimate says what its size can detect.",
    r"rounds\..*": "No approval is enforced. The tier's budget and `--ceiling-usd` limit a live run.",
}


class Conversion:
    def __init__(self, root: Path, tree: Tree, source: Source) -> None:
        self._root, self._tree, self._source = root, tree, source
        self._theirs = theirs = source.into(TheirFile)
        self.left_out: list[str] = list(_explained(once(unknown_keys(theirs))))
        """A sentence on each thing that was not carried."""
        self.notes: list[str] = []
        """A sentence on each thing that their file does not say, and ours must."""
        self._oracles = {
            name: own for name, each in theirs.oracles.items() if (own := self._oracle(name, each))
        }
        self._shelf = read_shelf(root, tree, theirs, self._oracles)
        self.left_out += self._shelf.left_out
        self.config = self._config()

    def _config(self) -> Json:
        theirs, shelf = self._theirs, self._shelf
        layers = {name: self._layer(name, layer) for name, layer in theirs.layers.items()}
        # Their arms replace the tree's own file, where ours would be merged with it.
        replaced = [path for layer in theirs.layers.values() for path in layer.arms if path in self._tree]
        # A missing `instrument` is refused as a typo, and one of theirs may be written later.
        awaited = [path for path in theirs.instrument if not os.path.lexists(self._root / path)]
        self.notes.append(f"The model is {DEFAULT_MODEL}. Their file names none.")
        config = {
            "version": 1,
            "probes": shelf.folder,
            "agent": {"name": DEFAULT_AGENT, "model": DEFAULT_MODEL},
            "sandbox": self._sandbox(),
            "tiers": {name: self._tier(name) for name in theirs.tiers},
            "default_tier": self._default_tier(),
            "layers": layers,
            "tooling": once([*theirs.tooling, *replaced, *awaited]),
            "scenarios": {
                name: each.model_dump(include={"base", "layers", "exception"}, exclude_none=True)
                for name, each in theirs.scenarios.items()
            },
            "actions": self._actions(),
            "tune": self._tune(layers),
            "final": self._final(),
            "base_invalidators": theirs.base_invalidators,
            "instrument": [path for path in theirs.instrument if path not in awaited],
            "folds": [path for path in theirs.folds if path != CAMPAIGN_FILE],
            "answer_keys": {
                id: self._existing("answer_keys", paths)
                for id, paths in self._of_probes("answer_keys").items()
            },
            "leaks": self._leaks(),
            "sets": {name: [probe.id for probe in probes] for name, probes in shelf.sets.items()},
            "case_scripts": self._case_scripts(layers),
            "oracles": self._oracles,
        }
        if CAMPAIGN_FILE in theirs.folds:
            self.left_out.append(f"The fold {CAMPAIGN_FILE}: it holds leak strings, so no session gets it.")
        return {key: value for key, value in config.items() if value or key == "layers"}

    def _existing(self, key: str, paths: Iterable[str]) -> list[str]:
        found = {path: os.path.lexists(self._root / path) for path in paths}
        if missing := [path for path, exists in found.items() if not exists]:
            self.left_out.append(f"Under {key}, what is not in the repository: {some(missing, 20)}.")
        return [path for path, exists in found.items() if exists]

    def _tier(self, name: str) -> Json:
        tier = self._theirs.tiers[name]
        cost = {"session_cost_usd": tier.session_cost_cents / 100} if tier.session_cost_cents else {}
        sizes = tier.model_dump(include={"repetitions", "max_turns"}, exclude_none=True)
        return {"budget_usd": tier.budget_cents / 100, **cost, **sizes}

    def _default_tier(self) -> str | None:
        """Returns the one tier that runs their scenarios."""
        tiers = self._theirs.tiers.items()
        found = [name for name, tier in tiers if "scenario-" in str((tier.model_extra or {}).get("arms"))]
        return found[0] if len(found) == 1 and len(tiers) > 1 else None

    def _layer(self, name: str, theirs: TheirLayer) -> Json:
        built = [found for path in theirs.paths if (found := self._cargo_output(path))]
        paths = [path for path in theirs.paths if not self._cargo_output(path)]
        layer = {
            "paths": self._existing(f"layers.{name}.paths", paths),
            "files": {path: f"{_ARMS}/{name}/{path}" for path in theirs.arms},
            **(self._built(built) if built else {}),
        }
        for source in (f"{_ARMS}/{name}/{path}" for path in theirs.arms):
            if not (self._root / source).exists():
                raise self._source.error(["layers", name, "arms"], f"{source} is missing.")
        if not any(layer.values()):
            raise self._source.error(["layers", name], f"nothing of the layer {name} is in the repository.")
        if built:
            self.notes.append(f"The layer {name} is built from source, with `{layer['build']['command']}`.")
        return {key: value for key, value in layer.items() if value}

    def _cargo_output(self, path: str) -> re.Match[str] | None:
        found = _CARGO_OUTPUT.fullmatch(path)
        return found if found and f"{found['home']}Cargo.toml" in self._tree else None

    def _built(self, programs: list[re.Match[str]]) -> Json:
        """Returns the keys that build programs whose paths say how Cargo makes them."""
        commands, sources = [], []
        for found in programs:
            home, profile = found["home"], {"debug": "dev"}.get(found["profile"], found["profile"])
            locked = ["--locked"] * (f"{home}Cargo.lock" in self._tree)
            target = ["--bin", found["name"], "--manifest-path", f"{home}Cargo.toml"]
            commands.append(shlex.join(["cargo", "build", "--profile", profile, *target, *locked]))
            above = ["", *(f"{parent}/" for parent in parents(home.rstrip("/")))] if home else []
            sources += [home.rstrip("/") or "."]
            sources += [at + name for at in above for name in _CARGO_SETTINGS if at + name in self._tree]
        outputs = [found[0] for found in programs]
        build = {"command": " && ".join(commands), "sources": once(sources), "outputs": outputs}
        return {"build": build, "bin": posixpath.dirname(outputs[0])}

    def _oracle(self, name: str, theirs: TheirOracle) -> Json | None:
        if missing := [path for path in theirs.holds if not (self._root / path).exists()]:
            self.left_out.append(f"The oracle {name}: it holds {missing[0]}, which is missing.")
            return None
        if theirs.parser not in ("exit", *RUNNERS):
            self.left_out.append(f"The oracle {name}: there is no parser `{theirs.parser}`.")
            return None
        own = theirs.model_dump(include={"command", "parser", "paths", "holds"}, exclude_defaults=True)
        return own | ({"timeout_s": _COMPILING_SECONDS} if self._calls_cargo(theirs) else {})

    def _calls_cargo(self, oracle: TheirOracle) -> bool:
        scripts = (
            file.text for path, file in split(self._tree, oracle.holds)[0].items() if path.endswith(".sh")
        )
        return oracle.parser == _CARGO.name or any(map(_CALLS_CARGO.search, (oracle.command, *scripts)))

    def _sandbox(self) -> Json:
        used = (self._theirs.oracles[probe.oracle] for probe in self._shelf.probes if probe.oracle)
        if not any(map(self._calls_cargo, used)) or _CARGO.home(self._tree) is None:
            return {}
        self.notes.append("Some oracles run Cargo, so every session has it too, with the dependencies.")
        return {"runners": [_CARGO.name]}

    def _actions(self) -> Json:
        """Returns the rows in the order of the sets, with the control last. That row has a second oracle."""
        rows: Json = {probe.action: {} for probe in self._shelf.probes}
        if rows.pop(_CONTROL_ROW, None) is None:
            return rows
        if script := self._tree.get(_HOOK_ORACLE):
            name = "no-hook-warning"
            self._oracles.setdefault(name, self._their_hook_oracle(script))
        else:
            name, holds = "no-hook-spoke", ["oracles/no_hook_warning.py", "oracles/lib.py"]
            self._oracles[name] = {"command": f"python {holds[0]}", "holds": holds}
        self.notes.append(f"The row {_CONTROL_ROW} must also pass `{self._oracles[name]['command']}`.")
        return rows | {_CONTROL_ROW: {"also": name, "harm_only": True}}

    def _their_hook_oracle(self, script: File) -> Json:
        library = f"{posixpath.dirname(_HOOK_ORACLE)}/lib.sh"
        # One version reads the variable, and another takes the log as its argument.
        reads_it = re.search(rf"(?m)^[^#\n]*{_LOG_VARIABLE}", script.text)
        return {
            "command": f"sh {_HOOK_ORACLE}" + ("" if reads_it else f' "${_LOG_VARIABLE}"'),
            "holds": [path for path in (_HOOK_ORACLE, library) if path in self._tree],
        }

    def _tune(self, layers: Json) -> Json:
        scenarios, tuning = self._theirs.scenarios, self._theirs.rounds.tuning
        if tuning is None:
            return {}
        # The first layer on plain code is the adopter's own documents, which are never tuned.
        first = [each.layers[0] for each in scenarios.values() if len(each.layers) == 1]
        tuned = [
            name for name in tuning.order or layers if name in layers and (tuning.order or name not in first)
        ]
        sizes = tuning.model_dump(include={"variants", "screen", "confirm"}, exclude_none=True)
        return {"layers": tuned, **sizes} if tuned else {}

    def _final(self) -> Json:
        """Returns the specification's phase B: every layer against the first, with none as the anchor."""
        scenarios = self._theirs.scenarios
        by_size = sorted(scenarios, key=lambda name: len(scenarios[name].layers))
        anchor = next((name for name in by_size if not scenarios[name].layers), None)
        others = [name for name in by_size if name != anchor]
        if len(others) < 2:
            return {}
        treated, base = others[-1], others[0]
        self.notes.append(f"`final` compares scenario {treated} with scenario {base}, at the default sizes.")
        between = [scenarios[treated].base] if scenarios[treated].base not in (None, base, anchor) else []
        final = {"treated": treated, "base": base, "anchor": anchor, "from_tuning": between}
        return {key: value for key, value in final.items() if value}

    def _of_probes(self, key: str) -> dict[str, tuple[str, ...]]:
        entries: dict[str, tuple[str, ...]] = {
            id: own for id, own in getattr(self._theirs, key).items() if own
        }
        running = {probe.id for probe in self._shelf.probes}
        if idle := entries.keys() - running:
            self.left_out.append(f"The {key} of {plural(len(idle), 'probe')} that will not run.")
        return {id: own for id, own in entries.items() if id in running}

    def _leaks(self) -> Json:
        leaks = self._of_probes("leaks")
        if self._theirs.leaks_kept:
            self.left_out.append(
                f"leaks_kept: the leak strings of {some(self._theirs.leaks_kept, 20)} are not looked for, "
                "and no report sets those probes apart."
            )
        return {id: strings for id, strings in leaks.items() if id not in self._theirs.leaks_kept}

    def _case_scripts(self, layers: Json) -> Json:
        if not (self._root / _CASES).is_dir():
            return {}
        programs = [layer["build"]["outputs"][0] for layer in layers.values() if "build" in layer]
        engine = {"env": {"HW_ORACLE_ENGINE": f"{WORKSPACE}/{programs[0]}"}} if programs else {}
        return {"folder": _CASES, **engine}


def _explained(keys: list[str]) -> Iterable[str]:
    """Yields the keys that have no counterpart, with those of one kind in one sentence."""
    groups: dict[Any, list[str]] = {}
    for key in keys:
        advice = next((text for pattern, text in _INSTEAD.items() if re.fullmatch(pattern, key)), None)
        groups.setdefault(advice, []).append(key)
    return (f"{', '.join(own)}. {advice or 'There is no such key here.'}" for advice, own in groups.items())
