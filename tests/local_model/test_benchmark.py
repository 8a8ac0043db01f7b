"""The local model's benchmark, with a script in place of the model."""

import re
from collections import Counter

import pytest

from benchmarks.local_campaign import QUESTIONS, questions_project
from benchmarks.local_model import environment, measure
from harness.common.errors import Refused
from tests.support.fake_api import FakeApi, error, say
from tests.support.project import ROOT
from tools.local_model import MODEL, settings


def test_no_position_among_the_choices_gives_the_answer_away():
    positions = Counter(question.choices.index(question.answer) for question in QUESTIONS)
    assert len(positions) == 3 and max(positions.values()) - min(positions.values()) <= 1


def test_the_manual_shows_the_settings_that_the_command_prints():
    assert settings(MODEL, "http://127.0.0.1:8080") in (ROOT / "docs/local-model.md").read_text()


def test_no_key_or_store_of_the_user_reaches_the_run():
    own = dict.fromkeys(("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "HEADWATER_STORE"), "mine")
    found = environment(own | {"ANTHROPIC_BASE_URL": "mine", "PATH": "/bin"}, "http://127.0.0.1:1")
    assert "mine" not in found.values()
    assert (found["PATH"], found["ANTHROPIC_BASE_URL"]) == ("/bin", "http://127.0.0.1:1")


def read_the_fact(request):
    [question] = [question for question in QUESTIONS if question.text in request.text]
    found = re.search(re.escape(question.fact).replace(r"\{\}", "(.+)"), request.text)
    return say(f"Answer: {found[1]}" if found else "I do not know.")


@pytest.mark.slow
def test_a_model_that_reads_passes_every_question_with_the_file_and_none_without(tmp_path):
    with FakeApi(read_the_fact, key=None) as api:
        figures = measure(questions_project(tmp_path, settings(MODEL, api.url)), api.url, repetitions=1)
    count = len(QUESTIONS)
    assert figures["with_claude_md"] == {"passes": count, "n": count, "errors": 0, "fails": {}}
    assert figures["without"] == {"passes": 0, "n": count, "errors": 0, "fails": {"no-answer": count}}
    assert (figures["verdict"], figures["sessions"], figures["spent_usd"]) == ("gain", 2 * count, 0)


@pytest.mark.slow
def test_a_run_that_stops_gives_no_figures(tmp_path):
    with FakeApi(error(404)) as api, pytest.raises(Refused, match="there are no figures"):
        measure(questions_project(tmp_path, settings(MODEL, api.url)), api.url, repetitions=1)
