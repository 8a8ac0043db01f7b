import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.agents.claude_code import layout
from harness.mcp.definition import ordinary_words, read_definition, secrets_of
from harness.mcp.redaction import MessageRedactor

TOKEN = "madeup9Zq7Xw2Lp5Rt8Vn3"


def redactor_of(values=None, **env):
    definition, values = read_definition("db", {"command": "serve", "env": env}, layout), values or {}
    return MessageRedactor(secrets_of(definition, values), ordinary_words("db", definition, values))


def answer(**result):
    return {"jsonrpc": "2.0", "id": 1, "result": result}


def request(**params):
    return {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}


def listing(name="query", **properties):
    return answer(tools=[{"name": name, "inputSchema": {"type": "object", "properties": properties}}])


def said(redactor, text):
    return redactor.hidden(answer(content=[{"type": "text", "text": text}]))["result"]["content"][0]["text"]


@pytest.mark.parametrize(
    ("word", "env"),
    [
        ("postgres", {"PGPASSWORD": "postgres"}),
        ("neo4j", {"NEO4J_PASSWORD": "neo4j"}),
        ("shop", {"URL": "mysql://shop:shop@localhost/main"}),
        ("shop", {"DB_PASSWORD": "shop", "DB_NAME": "shop"}),
    ],
)
def test_a_password_that_is_a_word_is_hidden_only_as_a_password(word, env):
    redactor = redactor_of(**env)
    plain = f"{word}_query reads {word}://localhost/{word} as {word}."
    assert said(redactor, plain) == plain
    for form in ("db://me:{}@host", "PGPASSWORD={}", '{{"password": "{}"}}', "the password is {}."):
        assert said(redactor, form.format(word)) == form.format("[hidden]")
    login = redactor.hidden(answer(structuredContent={"user": word, "password": word}))
    assert login["result"]["structuredContent"] == {"user": word, "password": "[hidden]"}


def test_any_other_password_is_hidden_everywhere_unless_the_server_has_a_name_with_it():
    redactor = redactor_of(PASSWORD="orders")
    assert said(redactor, "mysql -porders") == "mysql -p[hidden]"
    assert redactor.hidden(listing("list_orders")) == listing("list_orders")
    assert said(redactor, "2 orders; password=orders") == "2 orders; password=[hidden]"


@pytest.mark.parametrize("password", ["text", "type", "tools", "object", "result", "image", "2025", "list"])
def test_no_password_changes_the_protocol(password):
    messages = [
        answer(protocolVersion="2025-06-18", capabilities={"tools": {"listChanged": True}}),
        listing(),
        answer(
            content=[{"type": "text", "text": ""}, {"type": "image", "mimeType": "image/png", "data": "2025"}]
        ),
        {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"},
    ]
    assert [redactor_of(PASSWORD=password).hidden(message) for message in messages] == messages


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.from_regex(r"[A-Z]\d[A-Za-z\d]{4,30}", fullmatch=True), st.text("ab_/", max_size=3))
def test_a_name_with_a_secret_is_hidden_and_comes_back_whole(secret, rest):
    redactor, name = redactor_of(API_TOKEN=secret), f"{secret}{rest}"
    tools = redactor.hidden(listing(name, **{name: {"enum": [name]}}))["result"]["tools"]
    page = redactor.hidden(answer(resources=[{"uri": name}], nextCursor=name))["result"]
    assert secret not in json.dumps([tools, page])
    ((argument, schema),) = tools[0]["inputSchema"]["properties"].items()
    sent = request(name=tools[0]["name"], arguments={argument: schema["enum"][0]})
    assert redactor.restored(sent) == request(name=name, arguments={name: name})
    sent = request(uri=page["resources"][0]["uri"], cursor=page["nextCursor"])
    assert redactor.restored(sent) == request(uri=name, cursor=name)


def test_two_hidden_choices_stay_apart():
    redactor = redactor_of({"LIVE": "acme-live-1", "TRIAL": "acme-trial-1"})
    tools = redactor.hidden(listing(project={"enum": ["acme-live-1", "acme-trial-1"]}))["result"]["tools"]
    choices = tools[0]["inputSchema"]["properties"]["project"]["enum"]
    sent = redactor.restored(request(name="query", arguments={"project": choices}))
    assert sent["params"]["arguments"] == {"project": ["acme-live-1", "acme-trial-1"]}


def test_the_agent_cannot_have_a_secret_put_into_text_of_its_own():
    redactor = redactor_of(API_TOKEN=TOKEN)
    redactor.hidden(answer(nextCursor=TOKEN, resources=[{"uri": f"db://{TOKEN}"}]))
    redactor.hidden(listing(key={"default": TOKEN}))
    sent = request(name="query", uri="https://x.invalid/db://[hidden]", arguments={"title": "[hidden]"})
    assert redactor.restored(sent) == sent


@pytest.mark.parametrize(
    "key",
    ["type", "method", "protocolVersion", "name", "data", "blob", "structuredContent", "outputSchema", TOKEN],
)
def test_a_token_is_hidden_under_any_key(key):
    for value in (TOKEN, f"{TOKEN}AA", [TOKEN], {TOKEN: {key: TOKEN}}):
        assert TOKEN not in json.dumps(redactor_of(API_TOKEN=TOKEN).hidden(answer(**{key: value})))


def test_a_blob_stays_base64_and_loses_the_token():
    blob = base64.b64encode(f"key: {TOKEN}\n".encode()).decode()
    hidden = redactor_of(API_TOKEN=TOKEN).hidden(answer(contents=[{"uri": "a:b", "blob": blob}]))
    assert base64.b64decode(hidden["result"]["contents"][0]["blob"], validate=True) == b"key: [hidden]\n"


def test_a_masked_value_still_fits_the_output_schema():
    schema = {"properties": {"format": {"type": "string", "format": "uuid"}}, "required": ["format"]}
    hidden = redactor_of(API_TOKEN=TOKEN).hidden(answer(tools=[{"name": "a", "outputSchema": schema}]))
    assert hidden["result"]["tools"][0]["outputSchema"] == schema | {
        "properties": {"format": {"type": "string"}}
    }
