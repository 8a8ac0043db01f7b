"""The last steps of a toolchain's build, which run inside a sandbox of either kind."""

from collections.abc import Awaitable, Callable, Mapping

from harness.campaign.errors import Refused
from harness.sandbox.claude_binary import VERSION
from harness.sandbox.command import VENV
from harness.sandbox.index import build_environment, credentials, redact
from harness.sandbox.keeper import raise_if_full
from harness.sandbox.protocol import CLAUDE, TOOLCHAIN, Limits

RECIPE = 1
"""Part of every cache key. Raise it when a build's result changes."""
BUILD_SECONDS = 3600
BUILD_LIMITS = Limits(memory_bytes=64 << 30, processes=4096, file_bytes=64 << 30)

RunScript = Callable[[str, Mapping[str, str]], Awaitable[tuple[int, str]]]
"""Runs a script with more variables, and gives its exit code and output."""

_INVENTORY = """
import importlib.metadata, platform
print("python", platform.python_version(), platform.machine())
found = importlib.metadata.distributions()
for line in sorted(f"{d.metadata['Name']} {d.version} {d.read_text('direct_url.json') or ''}" for d in found):
    print(line)
"""


async def finish_toolchain(shell: RunScript, setup: str) -> str:
    """Run the user's set-up, prove that the toolchain works, and return a list of what it holds."""
    if setup:
        await _set_up(shell, setup)
    code, said = await shell(f"{CLAUDE} --version", {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"})
    if code or VERSION not in said:
        raise Refused(
            f"Claude Code {VERSION} does not run in the sandbox: {said.strip()}\n"
            "It needs Linux with glibc. Set sandbox.image to a Debian or Ubuntu image."
        )
    code, said = await shell(f'{VENV}/bin/python -I -W ignore -c "$CODE"', {"CODE": _INVENTORY})
    if code:
        raise Refused(
            f"Python does not run in the sandbox: {said.strip()}\n"
            "Install headwater-probe on a system, uv or pyenv Python, or set sandbox.image."
        )
    return said


async def _set_up(shell: RunScript, setup: str) -> None:
    env = {**build_environment(), "TOOLCHAIN": TOOLCHAIN, "VIRTUAL_ENV": VENV}
    code, said = await shell(f"set -e\n{setup}", env)
    if code:
        raise_if_full(said[-3000:])
        raise Refused(
            f"sandbox.setup failed with exit code {code}:\n{redact(said)[-3000:].strip()}\n"
            "It runs as an ordinary user, without your repository, and can install only under $TOOLCHAIN."
        )
    if secrets := credentials():
        search = f'printf "%s\\n" "$SECRETS" | grep -rlF -f - {TOOLCHAIN}'
        _, holders = await shell(search, {"SECRETS": "\n".join(secrets)})
        if holders:
            raise Refused(
                "sandbox.setup left the password of your package index or proxy where sessions could "
                f"read it:\n{redact(holders)[:3000].strip()}\nRemove those files at the end of the command."
            )
