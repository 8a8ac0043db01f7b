"""Copies of a workspace that are put back as they were, because to copy a large tree costs far more."""

import os
import shutil
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.sandbox.bubblewrap.files import Stamps, stamp
from harness.sandbox.scratch import remove
from harness.sandbox.tasks import in_thread

MOST_SPARES = 4


@dataclass(frozen=True)
class Copy:
    source: Path
    folder: Path
    stamps: Stamps
    """From when it was last like its source."""


class Spares:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._idle: list[Copy] = []

    def take(self, source: Path) -> Copy | None:
        """The caller owns its folder from now on."""
        for index, copy in enumerate(self._idle):
            if copy.source == source:
                return self._idle.pop(index)
        return None

    async def keep(self, used: Copy) -> None:
        """Takes what is unchanged out of a copy in which nothing runs any more. Must not be cancelled."""
        if spare := await in_thread(_salvage, used, self._scratch):
            self._idle.append(spare)
        if len(self._idle) > MOST_SPARES:
            await in_thread(remove, self._idle.pop(0).folder)


def _salvage(used: Copy, scratch: Path) -> Copy | None:
    """None if it is in no state to use, as when a folder is locked. The next sandbox copies afresh."""
    folder = None
    try:
        folder = Path(tempfile.mkdtemp(prefix="spare-", dir=scratch))
        placed = _rebuild(used, _changed(used), folder)
        return Copy(used.source, folder, {**used.stamps, **stamp(folder, placed)})
    except OSError:
        if folder:
            remove(folder)
        return None


def _changed(used: Copy) -> set[str]:
    """The source's paths that were changed or removed, and the folders above them, the root included."""
    changed, root = {""}, f"{used.folder}/"
    for path, before in used.stamps.items():
        try:
            status = os.lstat(root + path)
        except (FileNotFoundError, NotADirectoryError):
            pass
        else:
            if (status.st_ino, status.st_ctime_ns) == before:
                continue
            # Parents come first, so no path is ever looked up through a link.
            if stat.S_ISLNK(status.st_mode) and _is_folder(used.source / path):
                raise NotADirectoryError(path)
        while path not in changed:
            changed.add(path)
            path = path.rpartition("/")[0]
    return changed


def _rebuild(used: Copy, changed: set[str], folder: Path) -> list[str]:
    """Moves what is intact, and makes all else anew: a changed folder may have gained a mode or an ACL."""
    placed = [path for path in used.stamps if path.rpartition("/")[0] in changed]
    made = [""]
    for path in placed:
        if path not in changed:
            os.rename(used.folder / path, folder / path)
        elif _is_folder(used.source / path):
            os.mkdir(folder / path)
            made.append(path)
        else:
            shutil.copy2(used.source / path, folder / path, follow_symlinks=False)
    for path in made:
        shutil.copystat(used.source / path, folder / path)
    return placed


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(path.lstat().st_mode)
