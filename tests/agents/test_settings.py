import pytest

from harness.agents.claude_code.parts import read_markdown
from harness.agents.claude_code.settings import hooks_in, servers_in
from harness.campaign.tree import File
from harness.common.errors import Refused


def test_a_list_of_matchers_is_refused_with_the_right_form():
    with pytest.raises(Refused, match=r'In a.json, .* one string, such as "Edit\|Write"'):
        hooks_in({"PreToolUse": [{"matcher": ["Edit", "Write"], "hooks": [{}]}]}, "a.json")


def test_variables_in_a_list_are_refused():
    with pytest.raises(Refused, match=r'In a.json, the "env" of the server db must be an object'):
        servers_in({"db": {"command": "db", "env": ["A=b"]}}, "a.json")


def test_front_matter_that_nests_without_end_is_read_field_by_field():
    page = read_markdown(File(b"---\ndescription: Tidies.\nhooks:\n  " + b"- " * 1000 + b"\n---\n"))
    assert (page.text("description"), page.flaw) == ("Tidies.", "its front matter is not valid YAML")


def test_braces_are_written_out_in_order_and_not_without_end():
    def patterns(text):
        return read_markdown(File(f"---\npaths: {text}\n---\n".encode())).patterns

    assert patterns("x/{a,b}.{c,d}, e") == ("x/a.c", "x/a.d", "x/b.c", "x/b.d", "e")
    assert patterns("x" + "{a,b}" * 40)[0] == "x" + "a" * 40
