"""Opens the store for a command that may only look."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.campaign.campaign import Campaign, store_path
from harness.store.database import FILE
from harness.store.store import Store, open_store


@contextmanager
def store_to_read(campaign: Campaign) -> Iterator[Store]:
    """The campaign's store, or an empty one, so that to look makes none."""
    folder = store_path(campaign.root)
    with (
        TemporaryDirectory() as empty,
        open_store(folder if (folder / FILE).exists() else Path(empty)) as store,
    ):
        yield store
