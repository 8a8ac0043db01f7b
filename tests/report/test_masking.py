"""No page or export shows a secret of the project, and the store keeps its files as they are."""

import base64
import io
import random
import string
import textwrap
from dataclasses import replace

import pytest

from harness.campaign.records import graded
from harness.campaign.tree import File
from harness.report.exports import export
from harness.report.sessions import SessionReader
from harness.studies.registry import load_report
from harness.workspace.tokens import secrets_in
from tests.support.made_up_runs import log_of, made_up_records, made_up_run, save

CHANCE = random.Random(1)
KEY_LINES = textwrap.wrap(base64.b64encode(CHANCE.randbytes(260)).decode(), 64)
KEY = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----\n"])


def letters(count, alphabet=string.ascii_letters):
    return "".join(CHANCE.choices(alphabet, k=count))


@pytest.mark.parametrize(
    "token",
    [
        f"ghp_{letters(36)}",
        f"npm_{letters(36)}",
        f"glpat-{letters(20)}",
        f"sk-proj-{letters(60)}",
        f"sk_live_{letters(24)}",
        f"AKIA{letters(16, string.ascii_uppercase)}",
        f"xoxb-12-{letters(24)}",
        f"eyJ{letters(20)}.eyJ{letters(30)}.{letters(40)}",
        base64.b64encode(KEY.encode()).decode(),
    ],
    ids=lambda token: token[:4],
)
def test_a_token_of_a_known_format_is_found_with_no_name_beside_it(token):
    for text in (token, f'call("{token}")', rf"first\n{token}\nlast"):
        assert token in set(secrets_in(text))


@pytest.mark.parametrize(
    "text",
    [KEY, repr(KEY), KEY[:-26], textwrap.indent(KEY, "  12\t"), " ".join(KEY.split())],
    ids=["plain", "escaped", "cut", "numbered", "joined"],
)
def test_each_line_of_a_private_key_is_found(text):
    assert set(KEY_LINES) <= set(secrets_in(text))


def test_ordinary_code_has_no_secret():
    code = f"""
        token: OAuth2Token = hf_hub_download_with_a_rather_long_name(password=sha256(secret_v2))
        npm_config_registry_for_this_project = "task-{"x" * 40}"  # sha256: {"ab12" * 16}
        if "PRIVATE KEY-----" in text: raise InvalidPrivateKeyError(SomeOtherLongName)
    """
    assert not list(secrets_in(code))
    assert not list(
        secrets_in("password: Passwort\nkey: cache-v2-linux\ntoken: ${{ secrets.X }}", is_data=True)
    )


def test_nothing_that_is_shown_has_a_secret_and_the_store_can_still_grade(store, probe):
    token, password, named = f"ghp_{letters(36)}", "Summer2024!", "wJa1rXUtnF3MIK7MDENGbPxRf1CY"
    start = {".env": File(f"DB_PASSWORD={password}\n".encode()), "key.py": File(f"{KEY}a = 1\n".encode())}
    change = {"key.py": File(f"{KEY}a = 2\n".encode())}
    run, name = made_up_run(probes=1, repetitions=1), store.content.put_tree(start)
    run = run.replace(probes={id: facts.replace(start=name) for id, facts in run.probes.items()})
    grade = graded("wrong", f"login failed for {password} with {token}")
    records = [replace(r, grade=grade, raw=grade) for r in made_up_records(run, {"1": 0, "0": 0})]
    calls = [
        ("Bash", {"command": "echo $DB_PASSWORD | base64"}, base64.b64encode(password.encode()).decode()),
        ("Read", {"file_path": "settings.py"}, f'AWS_SECRET_ACCESS_KEY = "{named}"'),
        ("Bash", {"command": f"login {named}"}, "Done."),
    ]
    save(store, run, records, log=log_of(calls, hook=token, message=f"It is {password}."), change=change)
    shown = [probe("show", records[0].id, "--json").stdout, probe("report", "--json").stdout]
    report, reader = load_report(store, run), SessionReader(store, run)
    for form in ("csv", "jsonl", "atif"):
        export(reader, report, form, file := io.StringIO())
        shown.append(file.getvalue())
    shown.append(repr(reader.open(report.records[0])))
    secrets = (token, password, named, calls[0][2][:12], *KEY_LINES)
    assert not [secret for secret in secrets if any(secret in text for text in shown)]
    assert all("hidden-secret" in text for text in shown) and "+a = 2" in shown[0]
    assert store.content.tree(name) == start
