import contextlib
import dataclasses
import os

import pytest

from harness.agents.claude_code import BINARY
from harness.sandbox.choose import open_backend
from harness.sandbox.command import run
from harness.sandbox.protocol import Contents, Toolchain
from harness.sandbox.scratch import scratch_folder
from tests.support.docker_front import tls_front
from tests.support.docker_image import base_image, needs_docker


@pytest.fixture(scope="session")
def sandbox_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def own_cache(sandbox_cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(sandbox_cache))


@pytest.fixture(params=["bubblewrap", pytest.param("docker", marks=needs_docker)])
def kind(request):
    return request.param


@pytest.fixture
def scratch():
    with scratch_folder() as folder:
        yield folder


@pytest.fixture
def said():
    return []


@pytest.fixture(scope="session")
def front(tmp_path_factory):
    base_image()
    with tls_front(tmp_path_factory.mktemp("certificates")) as opened:
        yield opened


@pytest.fixture
def backend_for(kind, scratch, said, request, monkeypatch):
    """Docker is reached over TLS, the harder way, unless the variables name an engine to try the suite on."""
    if kind == "docker" and not (os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT")):
        for name, value in request.getfixturevalue("front").env.items():
            monkeypatch.setenv(name, value)

    def opener(toolchain=None, hidden=()):
        toolchain = dataclasses.replace(
            toolchain or Toolchain(), programs=(BINARY,), image=base_image() if kind == "docker" else None
        )
        return open_backend(
            kind, toolchain, scratch=scratch, hidden=hidden, say=said.append, hidden_commands=[BINARY.command]
        )

    return opener


@pytest.fixture
def opened(backend_for):
    """`async with opened(**contents) as sandbox`, on the empty toolchain."""

    @contextlib.asynccontextmanager
    async def opener(**contents):
        async with backend_for() as backend, backend.open(Contents(**contents)) as sandbox:
            yield sandbox

    return opener


@pytest.fixture
def sh():
    """Runs a script that must succeed, and gives its output."""

    async def shell(sandbox, script, **options):
        done = await run(sandbox, ["sh", "-ec", script], timeout=120, **options)
        assert done.code == 0, done
        return done.stdout.decode()

    return shell
