"""No token in the agent configuration, and no key of ours, reaches the model or the store."""

import gzip
import io
import json

import pytest

from harness import Project
from harness.campaign.tree import File
from harness.workspace.secrets import SecretHider
from tests.support.fake_api import FakeApi, call, say, turns
from tests.support.project import small_project

TOKEN = "madeUp9Zq7Xw2Lp5Rt8Vn3Kd4Bs"
KEY = "sk-made-up-key-4f9a27c1"


def hidden(files):
    tree = SecretHider().tree({path: File(text.encode()) for path, text in files.items()})
    return {path: file.text for path, file in tree.items()}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a/b/.mcp.json", '{"mcpServers": {"x": {"env": {"X_TOKEN": "%s"}}}}'),
        (".cursor/mcp.json", '// a comment\n{"x": {"headers": {"Authorization": "Bearer %s"},}}'),
        (".vscode/mcp.json", '{"args": ["--api-key",\n  "%s"]}'),
        ("web/.claude/settings.json", '{"permissions": {"allow": ["Bash(curl -H \\"X-Api-Key: %s\\")"]}}'),
        (".codex/config.toml", "[mcp_servers.x.env]\nPASSWORD = '%s'\n"),
        (".continue/mcpServers/x.yaml", "env:\r\n  secret: %s\r\n"),
        (".gemini/settings.json", '{"url": "https://mcp.example/s/%s/sse"}'),
        (".cursor/mcp.json", '{"API_TOKEN": "${API_TOKEN:-%s}"}'),
        (".cursor/mcp.json", '{"stripeKey": "%s"}'),
        (".cursor/mcp.json", '{"Authorization": "ApiKey %s"}'),
        (".cursor/mcp.json", '{"Cookie": "a=1; session=%s"}'),
        (".cursor/mcp.json", '{"url": "https://%s@mcp.example"}'),
        (".claude/hooks/notify.sh", "SLACK_TOKEN=%s\ntoken=$(get_token)\n"),
        (".claude/skills/deploy/data/config.json", '{"STRIPE": "%s"}'),
        (
            ".claude/agents/db.md",
            "---\nmcpServers:\n  db: {env: {PASSWORD: %s}}\n---\nThe key: be-careful-here",
        ),
        (".mcp.json", '{"args": ["postgres://me:%s@db.example/x"]}'),
    ],
)
def test_a_token_is_hidden_in_its_configuration_and_in_every_copy(path, text):
    assert hidden({path: text % TOKEN, "run.sh": f"x={TOKEN}"}) == {
        path: text % "hidden-secret",
        "run.sh": "x=hidden-secret",
    }


def test_a_short_password_is_hidden_only_where_it_is_given():
    files = {".mcp.json": '{"DB_PASSWORD": "Summer2024", "SEASON": "Summer2024"}', "a": "Summer2024"}
    assert hidden(files) == files | {".mcp.json": '{"DB_PASSWORD": "hidden-secret", "SEASON": "Summer2024"}'}


def test_settings_references_and_other_files_are_left_alone():
    settings = {
        "PROJECT_KEY": "customer_portal_backend",
        "command": "scan --no-secrets Source1234",
        "apiKeyHelper": "scripts/get-the-key-now.sh",
        "env": {
            "MAX_TOKENS": "1000000000",
            "TOKEN": "${GITHUB_TOKEN}",
            "PASSWORD": "postgres",
            "KEY": "keys/dev1.pem",
        },
        "args": [
            "git+https://example.invalid/x@0123456789abcdef0123456789abcdef01234567",
            "--token",
            "--verbose",
        ],
    }
    files = {".claude/settings.json": json.dumps(settings), "tests/data.json": f'{{"token": "{TOKEN}"}}'}
    files[".claude/pod.yml"] = "secret:\n  secretName: web\n"
    assert hidden(files) == files


def test_an_api_key_is_hidden_even_when_it_is_not_the_one_in_use():
    assert hidden({"a.sh": f"K=sk-ant-api03-{'aB3_' * 23}\n"}) == {"a.sh": "K=hidden-secret\n"}


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["claude-code", "api"])
async def test_nothing_holds_a_secret_that_a_file_or_a_tool_had(tmp_path, monkeypatch, agent):
    ignored = TOKEN[::-1]
    files = {
        "web/.mcp.json": json.dumps({"env": {"TOKEN": TOKEN}}),
        ".gitignore": ".claude/settings.local.json\n",
        ".claude/settings.local.json": json.dumps({"env": {"TOKEN": ignored}}),
        "key.sh": f"{KEY} {ignored}",
        "halves": f"{KEY[:9]}\n{KEY[9:]}",
    }
    repository = small_project(tmp_path).write(files).commit()
    look = call(
        "Bash" if agent == "claude-code" else "bash",
        command="cat key.sh web/.mcp.json; tr -d '\\n' < halves | tee joined",
    )
    with FakeApi(turns(look, say("Done.")), key=KEY) as api:
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        project = Project.open(tmp_path)
        result = await project.run(scenario="0", agent=agent, live=True, ceiling_usd=50)
    project.export(export := io.StringIO(), format="jsonl")
    with repository.store() as store:
        trees = [
            store.content.tree(name)
            for name in (result.run.probes["PROBE-p1"].start, result.records[0].attempt.change)
        ]
        logs = [gzip.decompress(path.read_bytes()).decode() for path in store.folder.rglob("*.gz")]
    assert api.requests[-1].text.count("hidden-secret") == 4 and trees[1]["joined"].text == "hidden-secret"
    everything = [
        *(r.text for r in api.requests),
        export.getvalue(),
        *logs,
        *(f.text for t in trees for f in t.values()),
    ]
    assert not [secret for secret in (TOKEN, ignored, KEY) if any(secret in text for text in everything)]


@pytest.mark.parametrize("token", [f"/{TOKEN}", f"-{TOKEN}", f"p4ss&{TOKEN}", "made-up-token-value"])
def test_a_quoted_token_is_hidden_whole(token):
    assert hidden({".mcp.json": f'{{"X_TOKEN": "{token}"}}'}) == {".mcp.json": '{"X_TOKEN": "hidden-secret"}'}
