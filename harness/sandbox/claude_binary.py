"""The Claude Code binary that the pinned claude-agent-sdk ships."""

import importlib.util
from pathlib import Path

from harness.common.errors import Refused

VERSION = "2.1.358"
SDK_VERSION = "0.2.205"
IN_WHEEL = "claude_agent_sdk/_bundled/claude"


def locate() -> Path:
    """The binary of this environment. Importing the package to ask would take about a second."""
    spec = importlib.util.find_spec("claude_agent_sdk")
    if spec and spec.origin:
        site = Path(spec.origin).parent.parent
        if (site / IN_WHEEL).is_file() and (site / f"claude_agent_sdk-{SDK_VERSION}.dist-info").is_dir():
            return site / IN_WHEEL
    raise Refused(
        f"Claude Code {VERSION} is not in this Python environment. "
        f"Install its wheel: pip install --only-binary :all: claude-agent-sdk=={SDK_VERSION}"
    )
