"""Whole runs in Docker, through the command line, with the real binary."""

import os
import signal
import tempfile
from contextlib import closing, suppress

import docker
import pytest

from harness.sandbox.container.engine import OWNER
from tests.support.cluster import example_with, outcomes, until
from tests.support.docker_image import base_image, needs_docker
from tests.support.project import small_project

pytestmark = [pytest.mark.slow, needs_docker]

RUN = ("run", "--scenario", "1")


def in_docker(project):
    return project.configure(sandbox={"image": base_image()}).commit()


class Place:
    """A temporary folder for the runs of one test, which tells their containers from all others."""

    def __init__(self, folder, api):
        self.folder, self.api, self.env = folder, api, {"TMPDIR": folder}

    def containers(self):
        found = self.api.containers(all=True, filters={"label": OWNER})
        return [each["Id"] for each in found if each["Labels"][OWNER].startswith(f"{self.folder}/")]

    def container_running(self, command):
        for id in self.containers():
            with suppress(docker.errors.APIError):
                if any(row[-1] == command for row in self.api.top(id)["Processes"] or ()):
                    return id
        return None

    def folders(self):
        return [name for name in os.listdir(self.folder) if name.startswith("hwprobe-")]


@pytest.fixture
def place():
    with tempfile.TemporaryDirectory() as folder, closing(docker.from_env()) as client:
        place = Place(folder, client.api)
        yield place
        for id in place.containers():
            client.api.remove_container(id, v=True, force=True)


def test_a_seeded_rehearsal_gives_the_same_outcomes_as_in_bubblewrap(tmp_path, place):
    here = outcomes(small_project(tmp_path / "a", probes=2).json(*RUN, "--sandbox", "bubblewrap"))
    project = in_docker(small_project(tmp_path / "b", probes=2))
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
    assert full.outcome == "pass" and full.attempt.delivered
    assert all(full.attempt.use.layers[name] for name in ("docs", "engine", "skills", "hooks", "mcp"))


@pytest.fixture
def under_way(tmp_path, place):
    """A run with one session that a hook keeps in its container."""
    project = in_docker(small_project(tmp_path).write({"layers/hook/hooks/hint.sh": "sleep 600\n"}))
    with project.start("run", "--scenario", 3, env=place.env) as process:
        try:
            container = until(lambda: process.poll() is not None or place.container_running("sleep 600"))
            assert process.poll() is None, process.stderr.read()
            yield project, process, container
        finally:
            process.kill()


def test_ctrl_c_leaves_no_container(under_way, place):
    _, process, _ = under_way
    os.killpg(process.pid, signal.SIGINT)
    until(lambda: "Ctrl-C again" in process.stderr.readline())
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 130
    assert not place.containers() and not place.folders()


def test_the_next_run_clears_what_a_killed_one_left(under_way, place):
    project, process, stuck = under_way
    # A container ends by itself with its client, unless it is stuck.
    place.api.pause(stuck)
    process.kill()
    process.wait()
    assert stuck in place.containers() and place.folders()
    project.run(*RUN, env=place.env)
    assert not place.containers() and not place.folders()
