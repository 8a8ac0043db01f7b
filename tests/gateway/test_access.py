"""Each way in which Claude Code can reach the API, against servers on loopback."""

import asyncio
import json
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest

from harness.campaign.api_variables import upstream_in
from harness.common.errors import Refused
from harness.gateway import upstream
from harness.gateway.access import access_from
from harness.gateway.model import NotSent
from harness.gateway.request import MESSAGES, checked
from tests.gateway.rig import KEY, body, rig
from tests.support.fake_api import FakeApi, error, say

WITH_KEY = {"ANTHROPIC_API_KEY": KEY}
NO_KEY = {"ANTHROPIC_API_KEY": ""}
TOKEN = "sk-ant-oat01-made-up"


@pytest.mark.parametrize(
    ("environ", "named"),
    [
        ({"ANTHROPIC_API_KEY": " "}, "ANTHROPIC_AUTH_TOKEN or CLAUDE_CODE_OAUTH_TOKEN"),
        ({"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}, "needs a key"),
        ({"ANTHROPIC_API_KEY": f"{KEY}\nmore"}, "line break"),
        (WITH_KEY | {"ANTHROPIC_BASE_URL": "localhost:80"}, "ANTHROPIC_BASE_URL"),
        (WITH_KEY | {"ANTHROPIC_BASE_URL": f"http://a:{KEY}@localhost"}, "ANTHROPIC_BASE_URL"),
        (WITH_KEY | {"CLAUDE_CODE_USE_BEDROCK": "1"}, "Amazon Bedrock"),
        ({"CLAUDE_CODE_USE_VERTEX": "true"}, "Vertex"),
        (WITH_KEY | {"ANTHROPIC_CUSTOM_HEADERS": f"A: b\n{KEY} x: y"}, "Header 2"),
        (WITH_KEY | {"HTTPS_PROXY": f"socks5://a:{KEY}@127.0.0.1:1"}, "SOCKS"),
        (WITH_KEY | {"HTTP_PROXY": f"http://a:{KEY}@127.0.0.1:port"}, "HTTP_PROXY"),
        (WITH_KEY | {"NODE_EXTRA_CA_CERTS": __file__}, "PEM"),
        (WITH_KEY | {"CLAUDE_CODE_CLIENT_CERT": "/absent.pem"}, "client certificate"),
        ({"HEADWATER_CLAUDE_SETTINGS": __file__}, "not a settings file"),
        ({"HEADWATER_CLAUDE_SETTINGS": "/absent.json"}, "cannot be read"),
    ],
)
def test_a_bad_environment_is_refused_without_showing_a_secret(environ, named):
    with pytest.raises(Refused, match=named) as raised:
        access_from(environ, subscriptions=True)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("name", ["CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"])
def test_a_subscription_token_goes_only_with_claude_code_wherever_it_is_set(name):
    access = access_from({name: TOKEN}, subscriptions=True)
    assert (access.subscription, access.headers) == (True, {"authorization": f"Bearer {TOKEN}"})
    with pytest.raises(Refused, match=f"{name} holds a subscription token"):
        access_from({name: TOKEN}, subscriptions=False)


def test_a_key_wins_over_a_subscription_and_a_mock_needs_neither():
    both = access_from(
        WITH_KEY | {"CLAUDE_CODE_OAUTH_TOKEN": TOKEN, "CLAUDE_CODE_USE_BEDROCK": "0"}, subscriptions=False
    )
    assert both.headers == {"x-api-key": KEY}
    mock = access_from(
        {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1/"}, mocks=["http://127.0.0.1:1"], subscriptions=False
    )
    assert mock.headers == {}


@pytest.mark.parametrize(
    ("env", "sent"),
    [
        (NO_KEY | {"ANTHROPIC_AUTH_TOKEN": KEY}, {"authorization": f"Bearer {KEY}", "x-api-key": None}),
        ({"ANTHROPIC_AUTH_TOKEN": "other"}, {"authorization": "Bearer other", "x-api-key": KEY}),
        (
            {"ANTHROPIC_CUSTOM_HEADERS": "X-A: b: c\r\n\nno colon\nX-Team:tools"},
            {"x-a": "b: c", "x-team": "tools"},
        ),
        ({"ANTHROPIC_API_KEY": "any", "ANTHROPIC_CUSTOM_HEADERS": f"X-Api-Key: {KEY}"}, {"x-api-key": KEY}),
        (
            {"ANTHROPIC_CUSTOM_HEADERS": "anthropic-workspace-id: wrkspc_1"},
            {"anthropic-workspace-id": "wrkspc_1"},
        ),
        ({"ANTHROPIC_WORKSPACE_ID": "wrkspc_1"}, {"anthropic-workspace-id": "wrkspc_1"}),
        ({"ANTHROPIC_BETAS": "b, a"}, {"anthropic-beta": "a,b"}),
    ],
)
async def test_credentials_and_headers_go_out_as_claude_code_sends_them(socket, env, sent):
    async with rig(socket, env=env) as r:
        assert (await r.ask({"anthropic-beta": "a"}))[0] == 200
    assert {name: r.fake.requests[0].headers.get(name) for name in sent} == sent


async def test_a_secret_header_is_hidden_in_an_error_and_never_garbles_the_models_own_words(socket):
    env = {
        "ANTHROPIC_CUSTOM_HEADERS": "X-Auth-Team: platform-engineering\nX-Vk: a1b2c3d4e5f6g7\nX-Team: tools"
    }
    words = "platform-engineering a1b2c3d4e5f6g7 tools"
    async with rig(socket, say(words), [error(500, message=words)], env=env) as r:
        assert "[key] [key] tools" in (await r.ask())[1]
        assert "platform-engineering [key] tools" in (await r.ask())[1]


async def test_a_subscription_token_in_a_header_or_from_a_helper_is_not_for_another_agent(tmp_path):
    with pytest.raises(Refused, match="ANTHROPIC_CUSTOM_HEADERS holds a subscription"):
        access_from(
            WITH_KEY | {"ANTHROPIC_CUSTOM_HEADERS": f"Authorization: Bearer {TOKEN}"}, subscriptions=False
        )
    with FakeApi() as fake:
        env = {"ANTHROPIC_BASE_URL": fake.url} | settings(tmp_path, apiKeyHelper=f"echo {TOKEN}")
        async with upstream.Api(access_from(env, subscriptions=False)) as api:
            with pytest.raises(NotSent, match="Claude Code alone"):
                await api.send(checked(MESSAGES, "", {}, body())).__aenter__()
    assert not fake.requests


def settings(folder, **content):
    (folder / "settings.json").write_text("\ufeff" + json.dumps(content))
    return {"HEADWATER_CLAUDE_SETTINGS": str(folder / "settings.json")}


def test_a_named_settings_file_wins_over_the_environment(tmp_path):
    env = settings(tmp_path, env={"ANTHROPIC_BASE_URL": "http://127.0.0.1:2/v", "ANTHROPIC_AUTH_TOKEN": KEY})
    env["ANTHROPIC_BASE_URL"] = "http://127.0.0.1:1"
    assert upstream_in(env) == "http://127.0.0.1:2"
    assert access_from(env, subscriptions=False).headers == {"authorization": f"Bearer {KEY}"}


async def test_a_helpers_key_is_kept_until_it_is_turned_down_and_is_never_shown(socket, tmp_path):
    command = f"cd {tmp_path}; echo >> runs; [ $(wc -l < runs) = 1 ] && echo expired-key || echo {KEY}"
    async with rig(socket, say(KEY), env=NO_KEY | settings(tmp_path, apiKeyHelper=command)) as r:
        answers = [await r.ask() for _ in range(3)]
    assert all(status == 200 and KEY not in text for status, text in answers)
    assert (tmp_path / "runs").read_text() == "\n\n"


async def test_a_helper_that_fails_stops_the_run_and_costs_nothing(socket, tmp_path):
    async with rig(socket, env=NO_KEY | settings(tmp_path, apiKeyHelper="exit 3")) as r:
        await r.ask()
    assert (r.problem, r.ledger.usd, r.fake.requests) == ("fatal", 0, []) and "3" in r.traffic.problem.detail


async def test_a_key_that_has_been_revoked_stops_the_run(socket):
    async with rig(socket, error(401), [say("Hi.")]) as r:
        await r.ask()
        await r.ask()
    assert (r.problem, len(r.fake.requests)) == ("fatal", 4)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A folder with self-signed certificates for a server and a client. The client's key is encrypted."""
    folder = tmp_path_factory.mktemp("pem")
    for name, key in (("server", ["-nodes"]), ("client", ["-passout", "pass:open sesame"])):
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.pem -addext subjectAltName=IP:127.0.0.1,DNS:api.invalid"
        subprocess.run(["openssl", *command.split(), *key], cwd=folder, check=True, capture_output=True)
    return folder


def serving(pem, *, clients=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem / "server.pem", pem / "server.key")
    if clients:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(pem / "client.pem")
    return context


async def test_a_certificate_is_trusted_through_the_extra_file_or_else_stops_the_run_at_once(socket, pem):
    async with rig(socket, tls=serving(pem), env={"NODE_EXTRA_CA_CERTS": str(pem / "server.pem")}) as r:
        assert (await r.ask())[0] == 200
    async with rig(socket, tls=serving(pem)) as r:
        await r.ask()
    assert (r.problem, r.ledger.usd) == ("fatal", 0) and "NODE_EXTRA_CA_CERTS" in r.traffic.problem.detail


async def test_a_client_certificate_is_shown_to_a_gateway_that_wants_one(socket, pem, monkeypatch):
    trust = {"NODE_EXTRA_CA_CERTS": str(pem / "server.pem")}
    own = {
        "CLAUDE_CODE_CLIENT_CERT": str(pem / "client.pem"),
        "CLAUDE_CODE_CLIENT_KEY": str(pem / "client.key"),
    }
    with pytest.raises(Refused, match="PASSPHRASE"):
        access_from(WITH_KEY | own, subscriptions=True)
    own["CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"] = "open sesame"
    async with rig(socket, tls=serving(pem, clients=True), env=trust | own) as r:
        assert (await r.ask())[0] == 200
    monkeypatch.setattr(upstream, "_FIRST_CONTACT_SECONDS", 0)
    async with rig(socket, tls=serving(pem, clients=True), env=trust) as r:
        await r.ask()
    assert r.problem == "fatal" and "client certificate" in r.traffic.problem.detail


@asynccontextmanager
async def tunnel(port):
    """A proxy that connects the user `a`, with the password `p@ssword`, to that port and to no other."""

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        if b"Basic YTpwQHNzd29yZA==" not in await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize("name", ["HTTPS_PROXY", "http_proxy"])
async def test_tls_goes_through_a_proxy_and_a_wrong_password_stops_the_run(socket, pem, name):
    env = {"ANTHROPIC_BASE_URL": "https://api.invalid", "NODE_EXTRA_CA_CERTS": str(pem / "server.pem")}
    with FakeApi(key=KEY, tls=serving(pem)) as far:
        async with tunnel(far.port) as proxy:
            async with rig(socket, env=env | {name: f"http://a:p%40ssword@{proxy}"}) as r:
                assert (await r.ask())[0] == 200
            async with rig(socket, env=env | {name: f"a:hunter2@{proxy}"}) as r:
                await r.ask()
    assert [request.headers["host"] for request in far.requests] == ["api.invalid"]
    assert r.problem == "fatal" and "407" in r.traffic.problem.detail and "hunter2" not in str(r.traffic)


@pytest.mark.parametrize(
    ("url", "exempt", "is_proxied"),
    [
        ("https://api.invalid", "other.invalid", True),
        ("https://api.invalid", "a.example api.invalid", False),
        ("https://gw.api.invalid", "a.example,.api.invalid", False),
        ("https://api.invalid", "*", False),
        ("http://127.0.0.1:1", "", False),
    ],
)
def test_no_proxy_takes_commas_or_spaces_and_loopback_is_never_proxied(url, exempt, is_proxied):
    env = WITH_KEY | {"ANTHROPIC_BASE_URL": url, "HTTPS_PROXY": "127.0.0.1:2", "NO_PROXY": exempt}
    assert access_from(env, subscriptions=True).proxy == ("http://127.0.0.1:2" if is_proxied else None)
