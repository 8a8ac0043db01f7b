"""Finds Headwater's shelf of probes, and those on it that can run here."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.authoring.adopt.schema import TheirFile
from harness.campaign.config import HELD_OUT, TUNING
from harness.campaign.probe import Probe, parse_probe
from harness.campaign.source import read_text
from harness.campaign.tree import Tree, is_under
from harness.common.errors import Refused
from harness.common.text import plural
from harness.grading.answers.names import declared_ids

_USUAL_FOLDER = "docs/probes"
_RETIRED = re.compile(r"^status:\W*(deprecated|superseded)\b", re.MULTILINE)


@dataclass
class Shelf:
    folder: str
    paths: Mapping[str, str]
    """The path of every probe in the folder, by its id."""
    sets: dict[str, list[Probe]] = field(default_factory=lambda: {TUNING: [], HELD_OUT: []})
    left_out: list[str] = field(default_factory=list)

    @property
    def probes(self) -> list[Probe]:
        return [probe for probes in self.sets.values() for probe in probes]


def read_shelf(root: Path, tree: Tree, theirs: TheirFile, oracles: Collection[str]) -> Shelf:
    """`oracles` names those that were brought over. Without sets, every probe in force is for tuning."""
    shelf = _find(tree, theirs)
    in_force = [id for id, path in shelf.paths.items() if not _RETIRED.search(tree[path].text)]
    for name, ids in (theirs.sets or {TUNING: tuple(in_force)}).items():
        if name in shelf.sets:
            shelf.sets[name] += _runnable(root, shelf, ids, oracles)
        else:
            size = plural(len(ids), "probe")
            shelf.left_out.append(f"sets.{name}, with {size}: the only sets are {TUNING} and {HELD_OUT}.")
    return shelf


def _find(tree: Tree, theirs: TheirFile) -> Shelf:
    """Returns the folder with the most probes of the sets. Test fixtures may hold other probes."""
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for path, id in sorted(declared_ids(tree).items()):
        if "PROBE-" in id and "/" in path and re.search(r"(?m)^expectation:", tree[path].text):
            folders[posixpath.dirname(path)][id] = path
    listed = {id for ids in theirs.sets.values() for id in ids}

    def rank(folder: str) -> tuple[int, bool, bool]:
        return (
            len(listed & folders[folder].keys()),
            is_under(folder, theirs.instrument),
            folder == _USUAL_FOLDER,
        )

    best = max((folder for folder in folders if any(rank(folder))), key=rank, default=_USUAL_FOLDER)
    return Shelf(best, folders[best])


def _runnable(root: Path, shelf: Shelf, ids: Collection[str], oracles: Collection[str]) -> Iterator[Probe]:
    for id in dict.fromkeys(ids):
        try:
            if not (path := shelf.paths.get(id)):
                raise Refused(f"no document in {shelf.folder}/ has that id.")
            probe = parse_probe(read_text(root / path, path), Path(path).stem, shelf.folder)
            if probe.oracle and probe.oracle not in oracles:
                raise Refused(f"its oracle, {probe.oracle}, is missing or was not brought over.")
            yield probe
        except Refused as error:
            shelf.left_out.append(f"The probe {id}: {error}")
