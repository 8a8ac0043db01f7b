import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def socket():
    """pytest's own folders are too deep for the name of a Unix socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "gateway.sock")
