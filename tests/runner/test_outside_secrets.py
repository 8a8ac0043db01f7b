import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.agents.claude_code import layout
from harness.common.errors import Refused
from harness.common.secrets import HIDDEN, Redactor
from harness.mcp.definition import named_values, read_definition, secrets_of


def secrets(**entry):
    return secrets_of(
        read_definition("s", entry if "url" in entry else {"command": "serve", **entry}, layout), {}
    )


@pytest.mark.parametrize(
    "entry",
    [
        {"env": {"GITHUB_TOKEN": "opensesame"}},
        {"env": {"DATABASE_URL": "postgres://app:opensesame@db.invalid/main"}},
        {"args": ["--api-key", "opensesame"]},
        {"args": ["--token=opensesame"]},
        {"args": ["--header", "Authorization: Bearer opensesame"]},
        {"args": ["-e", "DB_PASSWORD=opensesame"]},
        {"url": "https://tools.invalid/mcp?team=a&api_key=opensesame"},
        {"url": "https://tools.invalid/mcp", "headers": {"X-Custom": "opensesame"}},
    ],
)
def test_a_token_is_found_wherever_people_write_it(entry):
    assert secrets(**entry) == {"opensesame"}


def test_a_random_word_is_a_token_under_any_name():
    word = "a1b2c3d4e5f6a7b8c9d0e1"
    assert secrets(url=f"https://tools.invalid/s/{word}/mcp") == secrets(args=[word]) == {word}


def test_ordinary_settings_are_left_in_answers():
    env = {"NODE_ENV": "production", "MAX_TOKENS": 10000, "AUTH": "true", "HOST": "https://tools.invalid"}
    assert secrets(args=["-y", "@scope/server-sequential-thinking@2025.7.1", "--root", "."], env=env) == set()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(st.characters(codec="utf-8"), min_size=12, max_size=30), st.text("ab", max_size=3))
def test_a_secret_is_hidden_in_each_usual_spelling(secret, user):
    redactor = Redactor([secret])
    basic = base64.b64encode(f"{user}:{secret}".encode()).decode()
    for text in (secret, json.dumps({"nested": secret}), quote(secret, safe=""), basic):
        assert HIDDEN in redactor.value({"content": [text]})["content"][0]


def test_variables_expand_in_every_field_and_a_default_serves_an_unset_one(monkeypatch):
    monkeypatch.setenv("SET", "yes")
    written = read_definition(
        "s", {"command": "${SET}", "args": ["${UNSET:-no}", "$SET", "${SET:-no}"]}, layout
    )
    expanded = written.expanded(named_values("s", written, ()))
    assert (expanded.command, *expanded.args) == ("yes", "no", "$SET", "yes")


def test_a_malformed_definition_is_refused_without_quoting_it():
    with pytest.raises(Refused, match='"headers"') as refusal:
        read_definition("s", {"url": "https://tools.invalid", "headers": "Bearer opensesame"}, layout)
    assert "opensesame" not in str(refusal.value)
