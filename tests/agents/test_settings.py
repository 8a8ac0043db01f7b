import pytest

from harness.agents.claude_code.settings import hooks_in, servers_in
from harness.common.errors import Refused


def test_a_list_of_matchers_is_refused_with_the_right_form():
    with pytest.raises(Refused, match=r'In a.json, .* one string, such as "Edit\|Write"'):
        hooks_in({"PreToolUse": [{"matcher": ["Edit", "Write"], "hooks": [{}]}]}, "a.json")


def test_variables_in_a_list_are_refused():
    with pytest.raises(Refused, match=r'In a.json, the "env" of the server db must be an object'):
        servers_in({"db": {"command": "db", "env": ["A=b"]}}, "a.json")
