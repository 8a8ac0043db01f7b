"""Runs in a sandbox, as an oracle: prints what some commands do, apart from their wording.

One word for each command: its exit code, then digests of its JSON and of the files that it changed.
"""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def without(value: Any, keys: Any) -> Any:
    if isinstance(value, dict):
        return {key: without(item, keys) for key, item in value.items() if key not in keys}
    return [without(item, keys) for item in value] if isinstance(value, list) else value


def short(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def files() -> Any:
    paths = (path for path in Path().rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {(str(path), hashlib.sha256(path.read_bytes()).hexdigest()) for path in paths}


def main() -> None:
    order = json.loads(Path(sys.argv[1]).read_bytes())
    for command in order["commands"]:
        before = files()
        done = subprocess.run(
            command, shell=True, capture_output=True, env={**os.environ, "TASK": order["task"]}
        )
        try:
            output = without(json.loads(done.stdout), order["text"])
        except ValueError:
            output = None
        print(f"{done.returncode}:{short(output)}:{short(sorted(before ^ files()))}", end=" ")
    print()


if __name__ == "__main__":
    main()
