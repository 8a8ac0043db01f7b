"""Whole runs in Docker, through the command line, with the real binary."""

import os
import signal
import tempfile
from contextlib import closing

import docker
import pytest

from harness.sandbox.container.engine import OWNER
from tests.support.cluster import example_with, outcomes, until
from tests.support.docker_image import base_image, needs_docker
from tests.support.fake_api import FakeApi, call
from tests.support.project import LIVE, small_project

pytestmark = needs_docker

RUN = ("run", "--scenario", "1")


def in_docker(project):
    return project.configure(sandbox={"image": base_image()}).commit()


@pytest.fixture
def place():
    """A temporary folder for the runs of one test, which tells their containers from all others."""
    with tempfile.TemporaryDirectory() as folder, closing(docker.from_env()) as client:

        class Place:
            env = {"TMPDIR": folder}  # noqa: RUF012

            def containers(self):
                found = client.api.containers(all=True, filters={"label": OWNER})
                return [each["Id"] for each in found if each["Labels"][OWNER].startswith(f"{folder}/")]

            def folders(self):
                return [name for name in os.listdir(folder) if name.startswith("hwprobe-")]

            api = client.api

        yield Place()
        for id in Place().containers():
            client.api.remove_container(id, v=True, force=True)


def test_a_seeded_rehearsal_gives_the_same_outcomes_as_in_bubblewrap(tmp_path, place):
    here = outcomes(small_project(tmp_path / "a", probes=3).json(*RUN, "--sandbox", "bubblewrap"))
    project = in_docker(small_project(tmp_path / "b", probes=3))
    printed = project.json(*RUN, "--sandbox", "docker", env=place.env)
    assert outcomes(printed) == here and {outcome for *_, outcome, _ in here} == {"pass", "fail"}
    with project.store() as store:
        assert store.run(printed["run"]).sandbox == "docker"
    assert not place.containers()


def test_the_full_stack_of_the_example_is_delivered_and_graded(tmp_path):
    project = in_docker(example_with(tmp_path, "move_document"))
    printed = project.json(
        "run", "--scenario", 6, "--sandbox", "docker", "--repetitions", 1, "--plant", "6=+0.5"
    )
    with project.store() as store:
        (full,) = (r for r in store.records(store.run(printed["run"])) if r.session.arm == "6")
    assert full.outcome == "pass" and full.conduct.delivered
    assert all(full.conduct.use.layers[name] for name in ("docs", "engine", "skills", "hooks", "mcp"))


@pytest.fixture
def under_way(tmp_path, place):
    """A live run with both of its sessions in their containers."""
    project = in_docker(small_project(tmp_path))
    with (
        FakeApi(call("Bash", command="sleep 600")) as api,
        project.start(*RUN, *LIVE, env=api.env | place.env) as process,
    ):
        try:
            until(lambda: process.poll() is not None or len(api.requests) == 2)
            assert process.poll() is None, process.stderr.read()
            assert len(place.containers()) == 2
            yield project, process
        finally:
            process.kill()


def test_ctrl_c_leaves_no_container(under_way, place):
    _, process = under_way
    os.killpg(process.pid, signal.SIGINT)
    until(lambda: "Ctrl-C again" in process.stderr.readline())
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130
    assert not place.containers() and not place.folders()


def test_the_next_run_clears_what_a_killed_one_left(under_way, place):
    project, process = under_way
    # A container ends by itself with its client, unless it is stuck.
    stuck = place.containers()[0]
    place.api.pause(stuck)
    process.kill()
    until(lambda: place.containers() == [stuck])
    assert place.folders()
    project.run(*RUN, env=place.env)
    assert not place.containers() and not place.folders()
