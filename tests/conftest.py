"""No test sees the model settings of the machine that it runs on."""

import os
from pathlib import Path

for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_", "HEADWATER_"))]:
    del os.environ[name]

# `make test` puts Go here if the machine has none.
os.environ["PATH"] += f"{os.pathsep}{Path(__file__).parents[1] / '.tools/go/bin'}"

# Many tests start the command, which would otherwise compile the whole harness each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
