"""tools/setup.sh ends with a sandbox that it has seen work, or says why there is none."""

import shutil
import subprocess
import sys

import pytest

from tests.support.project import ROOT, Repository

TOOLS = ("sh", "cat", "cksum", "dirname", "env", "git", "id", "ln", "uname")


@pytest.fixture
def machine(tmp_path):
    """A checkout with its Python packages, on a machine that has a `docker` command and no bubblewrap."""
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    files = {
        "requirements.lock": "",
        "pyproject.toml": "",
        ".venv/bin/python": f'#!/bin/sh\nexec {sys.executable} "$@"',
        "bin/uv": "#!/bin/sh",
        "bin/docker": "#!/bin/sh",
        "bin/sudo": '#!/bin/sh\nexec "$@"',
        "bin/apt-get": f'#!/bin/sh\ncase "$*" in *bubblewrap) ln -s {shutil.which("bwrap")} bin/;; esac',
    }
    repository = Repository(tmp_path).write(files)
    for tool in TOOLS:
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    return repository


def set_up(machine, *wrapper):
    root = machine.root
    env = {"PATH": f"{root}/bin", "DOCKER_HOST": f"unix://{root}/none", "XDG_CACHE_HOME": f"{root}/cache"}
    return subprocess.run(
        [*wrapper, "sh", "tools/setup.sh"], cwd=root, env=env, capture_output=True, text=True
    )


def test_bubblewrap_is_installed_and_tried_although_docker_answers(machine):
    done = set_up(machine)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "The sandbox works, with bubblewrap.")


def test_docker_is_tried_when_bubblewrap_cannot_be_installed(machine):
    done = set_up(machine.write({"bin/apt-get": "#!/bin/sh\nexit 100"}))
    assert done.returncode == 1
    assert "apt install bubblewrap" in done.stderr and "No Docker engine answers" in done.stderr


def test_a_kernel_that_refuses_user_namespaces_is_named_with_the_fix(machine):
    refusing = (shutil.which("bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--disable-userns")
    done = set_up(machine, *refusing)
    assert done.returncode == 1
    assert "refuses to make a user namespace" in done.stderr and "user.max_user_namespaces" in done.stderr
