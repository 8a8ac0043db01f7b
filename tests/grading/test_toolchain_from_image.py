"""A host whose programs do not run on Linux lends none of them."""

import re
import subprocess

import pytest

from harness.authoring.init.programs import node_folder, node_image
from harness.common.errors import Refused
from harness.grading.runners import with_runners
from harness.sandbox.protocol import Toolchain
from tests.support.project import Repository

VERSIONS = {"go": "go version go1.24.3 darwin/arm64", "rustc": "rustc 1.88.0 (6b0 2025)", "node": "v22.4.1"}


@pytest.fixture(autouse=True)
def mac(tmp_path, monkeypatch):
    Repository(tmp_path).write(
        {f"bin/{name}": f"#!/bin/sh\necho '{said}'" for name, said in VERSIONS.items()}
    )
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr("sys.platform", "darwin")


@pytest.mark.parametrize(
    ("runner", "image"), [("go-test", "golang:1.24"), ("cargo-test", "rust:1.88"), ("node-test", "node:22.4")]
)
async def test_the_toolchain_comes_from_the_image_of_its_version(tmp_path, runner, image):
    toolchain = await with_runners(Toolchain(), ["pytest", runner], {}, tmp_path)
    assert (toolchain.image, toolchain.mounts) == (image, {})


async def test_two_toolchains_need_the_users_image_which_must_have_them(tmp_path):
    with pytest.raises(Refused, match="image with go and cargo"):
        await with_runners(Toolchain(), ["go-test", "cargo-test"], {}, tmp_path)
    toolchain = await with_runners(Toolchain(image="mine"), ["go-test", "cargo-test"], {}, tmp_path)
    done = subprocess.run(["/bin/sh", "-ec", toolchain.setup], env={"PATH": "/none"}, capture_output=True)
    assert toolchain.image == "mine" and done.returncode == 1
    assert re.match(b"The image lacks go", done.stdout)


def test_a_layer_that_needs_node_gets_its_image():
    assert (node_folder(), node_image()) == (None, "node:22.4")
