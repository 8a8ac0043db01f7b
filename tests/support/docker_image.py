"""A base image for tests, made from Debian's packages, so that no registry is needed."""

import fcntl
import functools
import os
import platform
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import docker
import pytest

from harness.common.errors import Refused
from harness.sandbox.container.endpoint import find_endpoint
from harness.sandbox.container.transport import Dialer, EngineClient

REPOSITORY, TAG = "headwater-probe-test-base", "1"


@contextmanager
def engine_client(seconds=60):
    """The SDK's client, on the engine that the harness would use."""
    with closing(Dialer(find_endpoint())) as dialer, EngineClient(dialer, seconds, "1.44") as first:
        version = first.version(api_version=False)["ApiVersion"]
        with EngineClient(dialer, seconds, version) as client:
            yield client


def _engine_answers():
    try:
        with engine_client(10) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError, Refused):
        return False


needs_docker = pytest.mark.skipif(
    os.environ.get("CI") != "true" and not _engine_answers(), reason="no Docker engine answers"
)


def _suite_and_mirror():
    """Where apt gets this machine's own release."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    listing = subprocess.check_output(
        ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"], text=True
    )
    return next(line.split() for line in listing.splitlines() if line.startswith(f"{suite} "))


def _bootstrap(client, folder):
    suite, mirror = _suite_and_mirror()
    root, archive = folder / "root", folder / "root.tar"
    command = ["debootstrap", "--variant=minbase", "--include=python3,git", suite, root, mirror]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"debootstrap (which needs root) failed:\n{done.stdout[-2000:]}{done.stderr}"
    unwanted = ["var/cache/apt", "var/lib/apt/lists/*", "usr/share/doc", "usr/share/locale", "usr/share/man"]
    excluded = [f"--exclude=./{path}" for path in unwanted]
    subprocess.run(["tar", "-C", root, "--one-file-system", *excluded, "-cf", archive, "."], check=True)
    client.import_image_from_file(str(archive), repository=REPOSITORY, tag=TAG)


@functools.cache
def base_image() -> str:
    """The name of an image with python3 and git. The first call on a machine builds it."""
    name = f"{REPOSITORY}:{TAG}"
    lock = Path(tempfile.gettempdir(), f"{REPOSITORY}.lock")
    with lock.open("w") as held, engine_client(600) as client:
        fcntl.flock(held, fcntl.LOCK_EX)
        if not client.images(name):
            with tempfile.TemporaryDirectory() as folder:
                _bootstrap(client, Path(folder))
    return name
