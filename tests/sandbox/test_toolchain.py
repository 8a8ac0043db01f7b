"""Conformance: the toolchain."""

import asyncio
import base64
import io
import os
import re
import secrets
import zipfile
from pathlib import Path

import pytest
from aiohttp import web

from harness.agents.claude_code import BINARY
from harness.common.errors import Refused
from harness.sandbox.cache import cache_root
from harness.sandbox.choose import open_backend
from harness.sandbox.command import run
from harness.sandbox.process_group import open_process_group
from harness.sandbox.protocol import TOOLCHAIN, Contents, Toolchain
from harness.sandbox.provision import linux_program
from tests.support.docker_image import base_image, needs_docker

pytestmark = pytest.mark.slow
PASSWORD = "index-password-1"


def wheel(name, version, tag, files):
    info = f"{name}-{version}.dist-info"
    files |= {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return {f"{name}-{version}-{tag}.whl": buffer.getvalue()}


def greeter(version):
    files = {
        "greeter.py": f"def main(): print('hello {version}')",
        f"greeter-{version}.dist-info/entry_points.txt": "[console_scripts]\ngreet = greeter:main\n",
    }
    return wheel("greeter", version, "py3-none-any", files)


@pytest.fixture
async def index(monkeypatch):
    """The wheels of a package index that wants a password, which the user's variables name."""
    wheels = greeter("1.0")

    async def serve(request):
        if (
            request.headers.get("Authorization")
            != f"Basic {base64.b64encode(f'u:{PASSWORD}'.encode()).decode()}"
        ):
            return web.Response(status=401)
        if body := wheels.get(request.path[1:]):
            return web.Response(body=body)
        return web.Response(text="".join(f'<a href="/{n}">{n}</a>' for n in wheels), content_type="text/html")

    server = web.ServerRunner(web.Server(serve))
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_")) or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_INDEX_URL", f"http://u:{PASSWORD}@127.0.0.1:{server.addresses[0][1]}/simple")
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    yield wheels
    await server.cleanup()


async def test_a_toolchain_is_built_once_with_packages_setup_and_mounts(
    backend_for, kind, index, said, sh, tmp_path
):
    (tmp_path / "tools/store").mkdir(parents=True)
    (tmp_path / "tools/store/answers").write_text("leak")
    (tmp_path / "tools/data").write_text("mounted\n")
    (tmp_path / "project/src").mkdir(parents=True)
    (tmp_path / "project/src/mine.py").write_text("print('mine')")
    (tmp_path / "project/src/sitecustomize.py").write_text("print('hijacked')")
    setup = f"""
        # {secrets.token_hex(8)}
        test ! -e {Path(__file__)}; echo "$PIP_INDEX_URL" | tee ~/kept /tmp/kept >kept
        port=${{PIP_INDEX_URL##*:}}; bash -c ": </dev/tcp/127.0.0.1/${{port%/*}}"
        echo 'echo made; cat /opt/tools/data' >$TOOLCHAIN/bin/made; chmod +x $TOOLCHAIN/bin/made
    """
    toolchain = Toolchain(
        requirements="-e .\r\ngreeter\r\n", setup=setup, mounts={"/opt/tools": tmp_path / "tools"}
    )
    hidden = [tmp_path / "tools/store"]

    async def digest():
        async with backend_for(toolchain, hidden) as backend:
            return backend.digest

    digests = await asyncio.gather(digest(), digest())
    index.clear()
    async with backend_for(toolchain, hidden) as backend:
        try:
            async with backend.open(Contents(tmp_path / "project")) as sandbox:
                used = await sh(sandbox, "greet; made; cd /; python3 -c 'import mine'")
                assert used == "hello 1.0\nmade\nmounted\nmine\n"
                await sh(sandbox, f"ls {TOOLCHAIN}/venv/lib/*/site-packages/__pycache__/greeter.*.pyc")
                search = (
                    f"env | grep {PASSWORD}; grep -r -e {PASSWORD} -e ^leak {TOOLCHAIN} /opt/tools ~ /tmp ."
                )
                assert (await run(sandbox, ["sh", "-c", search], timeout=60)).stdout == b""
                assert (await run(sandbox, ["touch", "/opt/tools/x"], timeout=60)).code == 1
        finally:
            if kind == "docker":
                # Podman may still be clearing the container's storage away.
                backend.engine.api.remove_image(backend.image.id, force=True)
    assert digests == [backend.digest] * 2
    assert sum("Building the sandbox's toolchain" in line for line in said) == 1
    assert any("Not installing `-e .`" in line for line in said)


async def test_a_failed_setup_shows_its_output_without_the_password(backend_for, index):
    with pytest.raises(Refused, match=r"exit code 7:\nno route to http://\*+@127") as refusal:
        async with backend_for(Toolchain(setup='echo "no route to $PIP_INDEX_URL" >&2; exit 7')):
            pass
    assert PASSWORD not in str(refusal.value)
    assert list(cache_root().glob("*.partial")) == []


@pytest.mark.parametrize("kind", ["bubblewrap"])
@pytest.mark.parametrize(
    ("toolchain", "message"),
    [
        (Toolchain(setup="echo $PIP_INDEX_URL >$TOOLCHAIN/pip.conf"), r"(?s)left the password.*pip\.conf"),
        (Toolchain(packages=("greeter==9",)), "greeter==9"),
        (Toolchain(mounts={"/work/x": Path("/usr")}), "overlaps /work"),
        (Toolchain(mounts={"tools": Path("/usr")}), "absolute path"),
        (Toolchain(mounts={"/opt/x": Path("/usr/absent")}), "not a folder"),
        (Toolchain(mounts={"/opt/x": Path("~")}), "no session may see"),
    ],
)
async def test_a_bad_toolchain_is_refused_with_the_cause(backend_for, index, toolchain, message):
    with pytest.raises(Refused, match=message):
        async with backend_for(toolchain):
            pass


@pytest.mark.parametrize("kind", ["bubblewrap"])
async def test_the_digest_follows_what_was_installed_and_mounted(backend_for, index, tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()

    async def digest(machine, data):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
        (tmp_path / "tools/data").write_text(data)
        async with backend_for(Toolchain(("greeter",), mounts={"/opt/t": tmp_path / "tools"})) as backend:
            return backend.digest

    first = await digest("one", "a")
    assert await digest("two", "a") == first
    assert await digest("two", "b") != first
    index.update(greeter("2.0"))
    assert await digest("three", "a") != first


@pytest.mark.parametrize("kind", ["bubblewrap"])
async def test_hidden_paths_and_the_hosts_claude_are_masked(backend_for, tmp_path, monkeypatch, sh):
    (tmp_path / "claude").write_text("the host's")
    (tmp_path / "claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert os.listdir("/usr/share")
    async with (
        backend_for(Toolchain(mounts={"/opt/t": tmp_path}), [Path("/usr/share")]) as backend,
        backend.open(Contents()) as sandbox,
    ):
        assert await sh(sandbox, "ls -A /usr/share; cat /opt/t/claude || true") == ""


async def test_claude_code_for_another_machine_comes_from_its_wheel(index):
    for machine in ("aarch64", "x86_64"):
        tag = f"py3-none-manylinux_2_17_{machine}"
        index.update(wheel("claude_agent_sdk", BINARY.package_version, tag, {BINARY.in_wheel: machine}))
    other = "x86_64" if os.uname().machine == "aarch64" else "aarch64"
    with open_process_group() as group:
        assert (await linux_program(group, BINARY, other)).read_text() == other


@pytest.fixture
def forbidden_bubblewrap(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied'; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


async def chosen(kind, scratch, toolchain=None, say=len):
    async with open_backend(kind, toolchain or Toolchain(), scratch=scratch, hidden=[], say=say) as backend:
        return backend.name


async def test_auto_is_bubblewrap_where_it_works(scratch):
    assert await chosen("auto", scratch) == "bubblewrap"
    with pytest.raises(Refused, match="needs Docker"):
        await chosen("bubblewrap", scratch, Toolchain(image="any"))


@needs_docker
async def test_auto_is_docker_for_an_image_or_where_bubblewrap_is_forbidden(scratch, monkeypatch, request):
    assert await chosen("auto", scratch, Toolchain(image=base_image())) == "docker"
    request.getfixturevalue("forbidden_bubblewrap")
    monkeypatch.setattr("harness.sandbox.container.backend.DEFAULT_IMAGE", base_image())
    said = []
    assert await chosen("auto", scratch, say=said.append) == "docker"
    assert re.search(r"(?s)uid map.*AppArmor.*apparmor_parser.*Docker is used instead", said[-1])


async def test_with_neither_the_refusal_says_how_to_get_one(scratch, forbidden_bubblewrap, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{scratch}/none")
    with pytest.raises(Refused, match=r"(?s)uid map.*AppArmor.*start Docker"):
        await chosen("auto", scratch)
