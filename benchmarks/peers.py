"""What the harness is measured beside: Inspect AI, and Claude Code with nothing around it but bubblewrap."""

import asyncio
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiohttp import web

from benchmarks.measure import Cost, timed
from benchmarks.workload import CALLS, PARALLEL, STEP, TASK, Steps
from harness.agents import claude_code
from harness.campaign.config import AgentConfig
from harness.campaign.tree import File
from harness.sandbox.bubblewrap import view
from harness.sandbox.cache import cache_root
from harness.sandbox.command import environment
from harness.sandbox.protocol import CHANNEL, HOME, WORKSPACE, Contents
from harness.sandbox.provision import installed_program
from harness.workspace.tree_cache import write_repository
from tests.support.fake_api import FakeApi

INSPECT_VERSION = "0.3.299"
AGENT = AgentConfig(model="claude-sonnet-5")


class Inspect:
    """Installed once, in an environment of its own. It gets none of our variables."""

    def __init__(self, folder: Path) -> None:
        self._venv = cache_root() / f"inspect-ai-{INSPECT_VERSION}"
        self._folder = folder
        uv = [sys.executable, "-m", "uv", "--quiet"]
        install = ["pip", "install", "--compile-bytecode", f"inspect-ai=={INSPECT_VERSION}"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, self._venv], check=True)
        subprocess.run([*uv, *install, "--python", self._venv], check=True)

    def help(self) -> Cost:
        return self._run("inspect", "--help")

    def steps(self, sessions: int) -> Cost:
        task = Path(__file__).with_name("inspect_task.py")
        return self._run("python", "-I", task, sessions, PARALLEL, CALLS, TASK, STEP)

    def _run(self, *argv: object) -> Cost:
        env = {"PATH": f"{self._venv}/bin:/usr/bin:/bin", "HOME": str(self._folder)}
        return timed(argv, self._folder, env)


def bare_claude(api: FakeApi, sessions: int) -> Cost:
    """The workspaces are laid out before the clock starts, and are checked and removed after it stops."""
    tree = {"README.md": File(b"# A project\n")}
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(PARALLEL) as pool:
        folder = Path(name)
        _listen(api, folder / "api.sock")
        write_repository(tree, tree, folder / "first/work")
        for part in ("home", "tmp"):
            (folder / "first" / part).mkdir()
        boxes = [shutil.copytree(folder / "first", folder / str(number)) for number in range(sessions)]
        etc = asyncio.run(view.etc_folder(network=False))
        env = environment(Contents(), claude_code._ENV | {"ANTHROPIC_API_KEY": api.key})

        def session(box: Path) -> None:
            argv = _command(box, etc, folder / "api.sock")
            subprocess.run(argv, env=env, input=TASK.encode(), capture_output=True, check=True)

        began = time.perf_counter()
        list(pool.map(session, boxes))
        took = time.perf_counter() - began
        assert all((box / "work/steps.txt").read_text() == "step\n" * CALLS for box in boxes)
    return Cost(took)


def bare_steps(sessions: int) -> Cost:
    with FakeApi(Steps()) as api:
        return bare_claude(api, sessions)


def _command(box: Path, etc: Path, socket: Path) -> list[str | Path]:
    shown = view.system_folders() | {
        claude_code.BINARY.path: installed_program(claude_code.BINARY),
        "/etc": etc,
        CHANNEL: socket,
    }
    return [
        *(str(shutil.which("bwrap")), *view.ISOLATION, *view.system_links(), *view.read_only(shown, [])),
        *("--bind", box / "work", WORKSPACE, "--bind", box / "home", HOME, "--bind", box / "tmp", "/tmp"),
        *(
            "--chdir",
            WORKSPACE,
            claude_code.BINARY.path,
            "--print",
            "--output-format",
            "stream-json",
            "--verbose",
        ),
        *("--model", AGENT.model, "--tools", ",".join(AGENT.tools), "--setting-sources", "project"),
        *("--permission-mode", "bypassPermissions", "--strict-mcp-config"),
    ]


def _listen(api: FakeApi, socket: Path) -> None:
    """The sandbox has no network, so the model answers on a socket too."""

    async def start() -> None:
        await asyncio.get_running_loop().create_unix_server(
            web.Server(api._messages, access_log=None), socket
        )

    asyncio.run_coroutine_threadsafe(start(), api._loop).result()
