"""The user's own command that prints a short-lived credential. It runs on this machine, in no sandbox."""

import asyncio
import math
import subprocess
import time
from collections.abc import Mapping
from typing import Self

from harness.campaign.api_variables import KEY_HELPER
from harness.common.errors import Refused
from harness.common.tasks import in_thread

_LIFETIME = "CLAUDE_CODE_API_KEY_HELPER_TTL_MS"
_TIMEOUT_SECONDS = 120


class KeyHelper:
    def __init__(self, command: str, variables: Mapping[str, str], lifetime_s: float) -> None:
        self._command = command
        self._variables = variables
        self._lifetime_s = lifetime_s
        self._key = ""
        self._expires = -math.inf
        self._running = asyncio.Lock()

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> Self | None:
        if KEY_HELPER not in variables:
            return None
        if not (lifetime := variables.get(_LIFETIME, "300000")).isdecimal():
            raise Refused(f"{_LIFETIME} must be a whole number of milliseconds.")
        return cls(variables[KEY_HELPER], variables, int(lifetime) / 1000)

    async def key(self) -> str:
        """Returns the credential, and runs the command again once that is old. Raises Refused."""
        async with self._running:
            if time.monotonic() >= self._expires:
                self._key = await in_thread(self._run)
                self._expires = time.monotonic() + self._lifetime_s
        return self._key

    def forget(self) -> None:
        self._expires = -math.inf

    def _run(self) -> str:
        try:
            done = subprocess.run(
                self._command,
                shell=True,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Refused(f"The {KEY_HELPER} did not finish in {_TIMEOUT_SECONDS} seconds.") from None
        key = done.stdout.decode(errors="replace").strip()
        if done.returncode or not (key and key.isascii() and key.isprintable()):
            raise Refused(f"The {KEY_HELPER} exited with {done.returncode} and gave no key on one line.")
        return key
