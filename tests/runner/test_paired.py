"""`design: paired` through the command line, with the real agents and sandboxes."""

import itertools
import json
import re
import time

import pytest

from tests.support.cluster import Cluster
from tests.support.docker_image import base_image, needs_docker
from tests.support.fake_api import FakeApi, call, cut, drop, error, error_event, say
from tests.support.pairs import DOCS, HOOKED, SPEAKS, paired_project, playing, results_of, shell

pytestmark = pytest.mark.slow
LOOKING = (
    "ls -laR . | grep -v '^total' | head -60; git log; git status; git ls-files; date",
    "grep -rn needle . | head -20; find . -name '*.py' | head -20; rg needle | head -20",
    "time python -c 'print(object(), set(\"abcdef\"))'; seq 50000",
    "echo new > new.txt; git add -A; git commit -m 'Add a file'; git log --oneline; ls -l",
)


def sharing(result):
    return result["comparisons"][0]["sharing"]


def assert_half_price(result, api, turns):
    pairs = sharing(result)["pairs"]
    assert sharing(result)["parted"] == 0 and len(api.requests) == turns * pairs
    assert result["spent_usd"] == pytest.approx(api.bill_usd, abs=1e-6)
    assert sharing(result)["saved_usd"] == pytest.approx(api.bill_usd, abs=1e-6)
    assert result["comparisons"][0]["cost"]["ratio"] == pytest.approx(1)
    assert {session["outcome"] for session in result["sessions"]} == {"pass"}


@pytest.mark.parametrize("sandbox", ["bubblewrap", pytest.param("docker", marks=needs_docker)])
def test_a_silent_hook_parts_no_pair_and_halves_the_bill(tmp_path, sandbox):
    project = paired_project(
        tmp_path, **({"sandbox": {"image": base_image()}} if sandbox == "docker" else {})
    )
    project.write({f"src/d{n % 7}/f{n}.py": "needle\n" for n in range(100)}).commit()
    with FakeApi(playing(*LOOKING)) as api:
        assert_half_price(project.json(*HOOKED, "--sandbox", sandbox, env=api.env), api, turns=6)
    assert api.requests[-1].tool_results[1].count("src/d0/f0.py") == 3


def test_the_arm_without_a_hook_has_none_of_its_text(tmp_path):
    project = paired_project(tmp_path, probes=1)
    with FakeApi(playing("cat .claude/hooks/hint.sh")) as api:
        result = project.json(*HOOKED, env=api.env)
    assert sharing(result)["parted_at"] == {"2": 1}
    read = {each["arm"]: "minds the gap" in results_of(project, each)[0] for each in result["sessions"]}
    assert read == {"3": True, "1": False}


def test_a_pair_parts_for_good_when_the_hook_speaks(tmp_path):
    project = paired_project(tmp_path, probes=1, hook=f"! grep -q second || echo '{SPEAKS}'\n")
    with FakeApi(playing("echo first", "echo second", "echo third")) as api:
        result = project.json(*HOOKED, env=api.env)
    assert sharing(result)["parted_at"] == {"3": 1}
    assert sorted(request.turn for request in api.requests) == [1, 2, 3, 3, 4, 4, 5, 5]
    assert "1 of 1 pair parted, at turn 3. Shared replies saved $" in project.run("report").stdout


def test_a_hook_that_changes_the_work_in_silence_still_changes_the_grade(tmp_path):
    project = paired_project(tmp_path, probes=1, hook="[ ! -f out/1.txt ] || echo spoiled > out/1.txt\n")
    with FakeApi(playing()) as api:
        result = project.json(*HOOKED, env=api.env)
    assert sharing(result)["parted"] == 0
    assert {each["arm"]: each["outcome"] for each in result["sessions"]} == {"3": "fail", "1": "pass"}


@pytest.mark.parametrize("agent", ["claude-code", "api"])
def test_a_reply_that_names_the_commit_or_a_time_works_in_both_sandboxes(tmp_path, agent):
    def quoting(request):
        commit, name = re.search(r"([0-9a-f]{40})\s+(log-\S+)", request.tool_results[0]).groups()
        return f"git cat-file -t {commit[:9]} && cat /tmp/{name}"

    project = paired_project(tmp_path, probes=1)
    first = "git rev-parse HEAD; cd /tmp; echo found > log-$(date +%T.%N); ls | grep ^log-; cd /work"
    with FakeApi(playing(first, quoting)) as api:
        result = project.json(*DOCS, "--agent", agent, env=api.env)
        assert_half_price(result, api, turns=4)
    own = [results_of(project, session) for session in result["sessions"]]
    assert own[0][0].split()[0] != own[1][0].split()[0] and own[0][0].split()[1] != own[1][0].split()[1]
    assert [results[1].split() for results in own] == [["commit", "found"]] * 2


def test_a_duration_that_a_layer_states_is_content_and_parts_the_pair(tmp_path):
    project = paired_project(tmp_path, probes=1).write({"docs/guide.md": "Wait 2.5s.\n"}).commit()
    with FakeApi(playing("cat docs/guide.md 2> /dev/null || echo Wait 9.5s.")) as api:
        assert sharing(project.json(*DOCS, "--agent", "api", env=api.env))["parted_at"] == {"2": 1}


def test_a_subagent_is_shared_and_its_random_id_parts_nothing(tmp_path):
    def reply(request):
        if "Count the files" in json.dumps(request.body["messages"][0]):
            return say("Two.")
        if request.turn == 1:
            task = {"description": "Count", "prompt": "Count the files.", "run_in_background": False}
            return call("Agent", subagent_type="general-purpose", **task)
        return shell(request, "mkdir out; echo done > out/1.txt") if request.turn == 2 else say("Done.")

    with FakeApi(reply) as api:
        assert_half_price(paired_project(tmp_path, probes=1).json(*HOOKED, env=api.env), api, turns=4)


def test_faults_of_the_api_are_never_stored_and_part_nothing(tmp_path):
    faults = [error(500), cut(), None, error_event(after_content=True), None, drop()]
    with FakeApi(playing("ls"), faults=faults) as api:
        result = paired_project(tmp_path, probes=1).json(*HOOKED, env=api.env)
    assert sharing(result)["parted"] == 0 and len(api.requests) == 3 + 4
    assert [each["outcome"] for each in result["sessions"]] == ["pass"] * 2
    assert api.bill_usd <= result["at_most_usd"]


def test_a_killed_run_replays_what_it_had_paid_for(tmp_path):
    project, model, held = paired_project(tmp_path, probes=1), playing("ls", "date"), []

    def reply(request):
        held.append(request.turn)
        return model(request).after(60 if held == [1, 2, 3] else 0)

    with FakeApi(reply) as api:
        with project.start(*HOOKED, env=api.env) as process:
            while len(held) < 3 and process.poll() is None:
                time.sleep(0.01)
            process.kill()
        result = project.json(*HOOKED, env=api.env)
    assert held == [1, 2, 3, 3, 4] and sharing(result)["parted"] == 0
    assert api.bill_usd <= result["spent_usd"] < api.bill_usd + 1


def test_sessions_on_different_workers_share_their_replies(tmp_path_factory):
    project = paired_project(tmp_path_factory.mktemp("project"), conventions={"any": "true"})
    with FakeApi(playing("ls -l; date")) as api, Cluster(str(tmp_path_factory.mktemp("c"))) as cluster:
        workers = cluster.workers(api.env, api.env)
        result = project.json(*HOOKED, "--cluster", cluster.address)
        assert all("'run_session'" in worker.log for worker in workers)
    assert_half_price(result, api, turns=3)
    assert all(each["conventions"] == {"any": True} for each in result["sessions"])


def test_a_run_stops_early_and_a_planted_gain_still_comes_out(tmp_path):
    project = paired_project(tmp_path, probes=5)
    rehearsal = ("run", "--scenario", 1, "--agent", "api", "--repetitions", 12)
    result = project.json(*rehearsal, "--plant", "1=+0.5", "--plant", "0=-0.4")
    assert result["comparisons"][0]["verdict"] == "gain" and 20 <= len(result["sessions"]) < 120
    assert re.search(
        r"stopped after \d+ of 60 pairs, because the result was clear", project.run("report").stdout
    )


def test_repetitions_share_nothing_and_ties_end_a_run_that_can_find_nothing(tmp_path):
    project = paired_project(tmp_path, probes=1)
    with FakeApi(playing(rate=0.5)) as api:
        result = project.json(*DOCS, "--agent", "api", "--repetitions", 60, env=api.env)
    (comparison,) = result["comparisons"]
    pairs, passes = comparison["treated"]["n"], comparison["treated"]["passes"]
    assert pairs < 60 and len(api.requests) == 2 * pairs and 0.25 < passes / pairs < 0.75
    assert (comparison["verdict"], comparison["difference"]) == ("no detectable effect", 0)
    assert comparison["low"] < 0 < comparison["high"]
    assert "the rest could not have settled more" in " ".join(project.run("report").stdout.split())
    planned = project.json("plan", "--scenario", 1, "--agent", "api", "--budget-usd", 5, env=api.env)
    assumed = project.json(
        "plan", "--scenario", 1, "--agent", "api", "--repetitions", planned["sessions"] // 2
    )
    assert (planned["recorded_pairs"], assumed["recorded_pairs"]) == (pairs, 0)
    for measure in ("detectable", "detectable_saving"):
        assert planned["comparisons"][0][measure] < assumed["comparisons"][0][measure]


def test_a_run_goes_on_for_an_open_convention_and_is_not_reopened_for_a_later_one(tmp_path):
    def run(project):
        turns = itertools.count()

        def marking(request):
            return "touch mark" if "guide.md" in request.tool_results[0] and next(turns) % 5 == 0 else "true"

        with FakeApi(playing("ls docs", marking), port=ports.get(project.root, 0)) as api:
            ports[project.root] = api.port
            result = project.json(*DOCS, "--agent", "api", "--repetitions", 40, "--parallel", 1, env=api.env)
        return result["comparisons"][0]["treated"]["n"], bool(api.requests)

    ports, conventions = {}, {"marked": "test -e mark"}
    later = paired_project(tmp_path / "later", probes=1)
    pairs, _ = run(later)
    assert run(later.configure(conventions=conventions).commit()) == (pairs, False)
    assert run(paired_project(tmp_path / "at once", probes=1, conventions=conventions))[0] > pairs
