"""The variables that make a sandbox with no network behave like the desk of the project's developer."""

from harness.campaign.tree import Tree
from harness.sandbox.command import VENV
from harness.sandbox.protocol import TOOLCHAIN
from harness.workspace.disk import EPOCH
from harness.workspace.python_path import python_path

# `uv run` uses the toolchain as the project's environment, and finds a script's own packages in its wheels.
_UV = {"UV_OFFLINE": "1", "UV_NO_SYNC": "1", "UV_PROJECT_ENVIRONMENT": VENV, "UV_FIND_LINKS": TOOLCHAIN}

REPEATABLE = {"PYTHONHASHSEED": "0"} | dict.fromkeys(
    ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{EPOCH + 60} +0000"
)
"""With these, two sessions that do the same print sets in the same order and make the same commits."""


def desk_environment(files: Tree) -> dict[str, str]:
    return {"PYTHONPATH": python_path(files), **_UV}
