import pytest

from harness.campaign.campaign import load_campaign
from harness.store.store import open_store
from tests.support.project import ROOT
from tests.support.tuning import tuned_project


@pytest.fixture(scope="session")
def example():
    return load_campaign(ROOT)


@pytest.fixture
def tuned(tmp_path):
    return tuned_project(tmp_path / "project")


@pytest.fixture
def empty_store(tmp_path):
    with open_store(tmp_path / "store") as store:
        yield store
