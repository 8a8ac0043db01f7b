"""No test sees the model settings of the machine that it runs on."""

import os

for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_", "HEADWATER_"))]:
    del os.environ[name]

# Many tests start the command, which would otherwise compile the whole harness each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
