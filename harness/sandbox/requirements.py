"""A requirements file, less the lines that would install the project itself."""

import re
from collections.abc import Callable

from harness.campaign.errors import Refused
from harness.sandbox.index import redact
from harness.sandbox.protocol import Toolchain

_EDITABLE = re.compile(r"^(?:-e|--editable)[\s=]*")
_INCLUDE = re.compile(r"^(?:-r|-c|--requirement\b|--constraint\b)")
_URL = re.compile(r"^(?!(?:\w+\+)?file:)[\w+]+://")
_NAMED = re.compile(r"^[\w.-]+\s*(?:\[[^\]]*\])?\s*@\s*")
_PATH = re.compile(r"^(?:[.~$]|(?:\w+\+)?file:|[^\s;]*/|[^\s;]*\.(?:whl|zip|tar\.gz)(?:[\s;\[]|$))")


def wanted(toolchain: Toolchain, say: Callable[[str], None]) -> list[str]:
    """The lines to install."""
    text = re.sub(r"\\\r?\n", " ", toolchain.requirements.removeprefix("\ufeff"))
    lines = []
    for raw in [*toolchain.packages, *text.splitlines()]:
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if _INCLUDE.match(line):
            raise Refused(
                f"sandbox.requirements: `{redact(line)}` names another file, which the build cannot see. "
                "Give one flat file, such as the output of `uv pip compile`."
            )
        if _is_local(line):
            say(f"Not installing `{redact(line)}`: sessions import the project from their own workspace.")
        elif line:
            lines.append(_EDITABLE.sub("", line))
    if re.search(r"\bpip3?\s", toolchain.setup) and not any("--hash" in line for line in lines):
        lines.append("pip")
    return lines


def _is_local(line: str) -> bool:
    bare = _EDITABLE.sub("", line).strip("\"'")
    if bare.startswith("-"):
        return False
    location = _NAMED.sub("", bare)
    if _URL.match(location):
        return False
    return bool(_EDITABLE.match(line) or location != bare or _PATH.match(location))
