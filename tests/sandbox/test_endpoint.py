"""The harness finds the engine that the `docker` command does, and trusts what that command trusts."""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess

import pytest
from aiohttp import web

from harness.common.errors import Refused
from harness.sandbox.container.endpoint import find_endpoint
from harness.sandbox.container.engine import open_engine
from tests.support.docker_front import write_certificates
from tests.support.project import Repository

FACTS = {"ApiVersion": "1.44", "Os": "linux", "Arch": "arm64"}


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("DOCKER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return Repository(tmp_path)


@pytest.fixture
def export(monkeypatch):
    return lambda **env: [monkeypatch.setenv(name, str(value)) for name, value in env.items()]


def add_context(config, name, host, **settings):
    """Returns the folder for its certificates."""
    key = hashlib.sha256(name.encode()).hexdigest()
    meta = {"Name": name, "Metadata": {}, "Endpoints": {"docker": {"Host": host, **settings}}}
    config.write({f"contexts/meta/{key}/meta.json": json.dumps(meta)})
    return config.root / "contexts/tls" / key / "docker"


@pytest.mark.parametrize(
    ("saved", "env", "address"),
    [
        (None, {}, "unix:///var/run/docker.sock"),
        ("a", {}, "unix:///a"),
        ("a", {"DOCKER_CONTEXT": "", "DOCKER_HOST": ""}, "unix:///a"),
        ("a", {"DOCKER_CERT_PATH": "/left/over"}, "unix:///a"),
        ("a", {"DOCKER_CONTEXT": "b"}, "ssh://me@b"),
        (None, {"DOCKER_CONTEXT": "b"}, "ssh://me@b"),
        ("a", {"DOCKER_CONTEXT": "default"}, "unix:///var/run/docker.sock"),
        ("a", {"DOCKER_CONTEXT": "b", "DOCKER_HOST": "unix:///with space"}, "unix:///with space"),
        ("gone", {"DOCKER_HOST": "tcp://c"}, "tcp://c:2375"),
        (None, {"DOCKER_HOST": "c:1"}, "tcp://c:1"),
        (None, {"DOCKER_HOST": "tcp://[::1]:1/below"}, "tcp://[::1]:1/below"),
    ],
)
def test_the_address_is_the_one_that_docker_shows(config, export, saved, env, address):
    add_context(config, "a", "unix:///a")
    add_context(config, "b", "ssh://me@b")
    config.write({"config.json": json.dumps({"currentContext": saved})} if saved else {})
    export(**env)
    assert str(find_endpoint()).startswith(f"{address} (")
    if shutil.which("docker"):
        show = ["docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]
        assert subprocess.check_output(show, text=True).strip() == address


@pytest.mark.parametrize(
    ("files", "env", "message"),
    [
        ({}, {"DOCKER_CONTEXT": "typo"}, "cannot find the context typo, from DOCKER_CONTEXT"),
        ({"config.json": '{"currentContext": "gone"}'}, {}, "cannot find the context gone"),
        ({"config.json": '{"currentContext": "a",}'}, {}, r"Cannot read .*config\.json"),
        ({}, {"DOCKER_HOST": "tcp://c:port"}, "not valid"),
        ({}, {"DOCKER_HOST": "npipe:////./pipe/engine"}, "not valid"),
        ({}, {"DOCKER_HOST": "ssh://me:word@c"}, "no password"),
        ({}, {"DOCKER_HOST": "tcp://c", "DOCKER_TLS_VERIFY": "1"}, r"ca\.pem is missing"),
        ({"ca.pem": "text"}, {"DOCKER_HOST": "tcp://c", "DOCKER_TLS_VERIFY": "1"}, "certificates in"),
    ],
)
def test_a_bad_choice_is_refused_and_no_other_engine_is_used(config, export, files, env, message):
    config.write(files)
    export(**env)
    with pytest.raises(Refused, match=message):
        find_endpoint()


@pytest.fixture
async def stub():
    """`await stub(tls, reply)` starts what answers as an engine, and gives its address."""

    async def start(tls=None, reply=FACTS):
        async def answer(request):
            assert "Authorization" not in request.headers
            return web.json_response(reply) if reply else await asyncio.Future()

        servers.append(server := web.ServerRunner(web.Server(answer, handler_cancellation=True)))
        await server.setup()
        await web.TCPSite(server, "127.0.0.1", 0, ssl_context=tls).start()
        return f"tcp://127.0.0.1:{server.addresses[0][1]}"

    servers = []
    yield start
    for server in servers:
        await server.cleanup()


async def architecture(folder):
    async with open_engine(folder) as engine:
        return engine.architecture


async def test_only_the_engines_own_authority_counts(config, export, stub, tmp_path):
    own, other = tmp_path / "own", tmp_path / "other"
    engine, impostor = await stub(write_certificates(own)), await stub(write_certificates(other))
    config.write({"netrc": "default login me password word"})
    export(**dict.fromkeys(("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"), other / "ca.pem"))
    export(DOCKER_TLS_VERIFY=1, DOCKER_CERT_PATH=own, DOCKER_HOST=engine, NETRC=tmp_path / "netrc")
    assert await architecture(tmp_path) == "arm64"
    export(DOCKER_HOST=impostor)
    with pytest.raises(Refused, match=f"{impostor} .from DOCKER_HOST.*certificate verify failed"):
        await architecture(tmp_path)


async def test_a_context_keeps_its_tls_without_a_client_certificate(config, export, stub, tmp_path):
    tls = write_certificates(tmp_path / "own")
    tls.verify_mode = False
    host = await stub(tls)
    (folder := add_context(config, "checked", host)).mkdir(parents=True)
    shutil.copy(tmp_path / "own/ca.pem", folder)
    add_context(config, "unchecked", host, SkipTLSVerify=True)
    for name in ("checked", "unchecked"):
        export(DOCKER_CONTEXT=name)
        assert await architecture(tmp_path) == "arm64"


@pytest.mark.parametrize(
    ("reply", "message"),
    [(None, "did not answer in time"), (["other"], "not an engine"), (FACTS | {"Os": "windows"}, "to Linux")],
)
async def test_what_cannot_serve_is_refused(export, stub, tmp_path, monkeypatch, reply, message):
    if reply is None:
        monkeypatch.setattr("harness.sandbox.container.engine.CONNECT_SECONDS", 0.1)
    export(DOCKER_HOST=await stub(reply=reply))
    with pytest.raises(Refused, match=message):
        await architecture(tmp_path)


async def test_ssh_gets_the_address_as_docker_gives_it_and_its_complaint_is_shown(config, export, tmp_path):
    config.write({"ssh": '#!/bin/sh\nprintf "[%s]" "$@" >&2; exit 255'})
    export(PATH=tmp_path, DOCKER_HOST="ssh://me@Box:2222/run/my engine")
    with pytest.raises(Refused) as refusal:
        await architecture(tmp_path)
    remote = "docker --host 'unix:///run/my engine' system dial-stdio"
    assert f"ssh failed: [-T][-l][me][-p][2222][--][Box][{remote}]" in str(refusal.value)
