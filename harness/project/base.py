"""What every call of the Python API starts from: the campaign's folder, its store and a run context."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from harness.campaign.campaign import Campaign, campaign_source, find_root, load_campaign, store_path
from harness.campaign.config import Config
from harness.common.disk import stopping_on_full_disk
from harness.common.errors import Refused
from harness.runner.context import RunContext
from harness.runner.options import Options, ProgressCallback
from harness.store.store import Store, open_store

if TYPE_CHECKING:
    pass

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class ProjectBase:
    root: Path
    folder: Path
    """The folder that it was opened at. Relative paths to frames and variants start from there."""

    @classmethod
    def open(cls, path: Location = ".") -> Self:
        """Opens the campaign in this folder, or in the nearest one above it."""
        folder = Path(path).expanduser().resolve()
        if not folder.is_dir():
            raise Refused(f"{folder} is not a folder.")
        return cls(find_root(folder), folder)

    @property
    def campaign(self) -> Campaign:
        return load_campaign(self.root)

    @contextmanager
    def _store(self, mocks: Sequence[str] | None = None, *, writes: bool = False) -> Iterator[Store]:
        # Records stay readable while probe.yml is being edited.
        with suppress(Refused):
            mocks = campaign_source(self.root).into(Config).mocks if mocks is None else mocks
        with stopping_on_full_disk(), open_store(store_path(self.root), mocks or (), create=writes) as store:
            yield store

    @contextmanager
    def _context(
        self,
        options: Options,
        progress: ProgressCallback | None = None,
        campaign: Campaign | None = None,
        *,
        writes: bool = False,
    ) -> Iterator[RunContext]:
        campaign = campaign or self.campaign
        with self._store(campaign.config.mocks, writes=writes) as store:
            yield RunContext(campaign, store, options, progress, self.folder)
