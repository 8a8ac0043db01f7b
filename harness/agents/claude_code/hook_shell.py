"""The script through which Claude Code starts each hook, and the reader of what that script reports.

Claude Code's events say neither which of several hooks answered, nor whether it changed a file. The script
adds both to the hook's standard error, which the model does not read, and the harness takes them out again
before it logs the event. The hook's own command stays as it is, since the model reads that when it blocks.
"""

import json
import posixpath
import re

from harness.agents.protocol import CUTOFF_MARK, Task
from harness.common.value import Json
from harness.sandbox.protocol import GIVEN, WORKSPACE

NAME = "shell"
ENV = {"CLAUDE_CODE_SHELL_PREFIX": f"{GIVEN}/{NAME}"}
_MARK = "hook-report:"
_CLAIM = "/tmp/.hook-change"
_REPORT = re.compile(rf"\n{_MARK} (same|changed) ([^\n]*)\n(.*)\Z", re.DOTALL)
# The agent's own commands and its MCP servers come through here too, and go straight on.
_SCRIPT = rf"""#!/bin/sh
[ "$CLAUDE_CODE_EXECPATH" ] && {{ IN_ORDER; exec "$SHELL" -c "$1"; }}
[ "$CLAUDE_PID" ] || exec /bin/sh -c "$1"
GUARD
state() {{
    timeout 1 sh -c 'cd {WORKSPACE} && {{
        git ls-files -z --modified --others --exclude-standard -- . \
            ":!.claude" ":!*.log" ":!logs" ":!*.pyc" ":!*_cache/*" | xargs -0r cksum
        cat "$CLAUDE_ENV_FILE"
    }} | cksum' 2> /dev/null < /dev/null
}}
[ "$1" = true ] || {{
    # The hooks of one event start together. Quick ones take turns, to show which made a change.
    exec 9< "$0"
    flock -w 0.2 9 2> /dev/null
    before=$(state) claimed=$(cat {_CLAIM} 2> /dev/null)
}}
/bin/sh -c "$1" 9<&-
code=$? work=same
if [ "$before" ] && after=$(state) && [ "$after" != "$before" ]; then
    # A slow hook is not credited with what another did, and reported, in the meantime.
    claim=$(cat {_CLAIM} 2> /dev/null)
    [ "$claim" != "$claimed" ] && [ "${{claim#*:}}" = "$after" ] ||
        {{ work=changed; echo "$$:$after" > {_CLAIM}; }}
fi
# With exit 2 the model does read standard error.
[ $code = 2 ] || printf '\n{_MARK} %s %s\n%s' $work "$CLAUDE_PLUGIN_ROOT" "$1" >&2
exit $code
"""
# Claude Code's shell has its own grep, find and rg. Their threads print in any order, which parts pairs.
_IN_ORDER = r"""for file in "$CLAUDE_CONFIG_DIR"/shell-snapshots/*.sh; do
    [ -e "$file.sorted" ] || { sed -i -e 's/exec -a ugrep [^ ]*/& -J1 --sort/' \
        -e 's/exec -a bfs [^ ]*/& -j1 -s/' -e 's/exec -a rg [^ ]*/& --sort=path/' "$file" &&
        : > "$file.sorted"; }
done 2> /dev/null"""


def script(task: Task) -> bytes:
    guard = ""
    if task.freeze and task.freeze.what != "mcp":
        # Some hooks run before the first request, which is the first chance to leave the mark.
        off = "true" if task.freeze.at_turn == 1 else f"[ -e {CUTOFF_MARK} ]"
        guard = f"case $1 in *{CUTOFF_MARK}*) ;; *) {off} && exit 0;; esac"
    return _SCRIPT.replace("GUARD", guard).replace("IN_ORDER", _IN_ORDER if task.pair else ":").encode()


def with_report(line: bytes, event: Json) -> bytes:
    """Returns a line of the stream with the script's report moved into fields of the event."""
    if not str(event.get("subtype")).startswith("hook_") or not (
        found := _REPORT.search(str(event.get("stderr")))
    ):
        return line
    own = {key: str(event.get(key, "")).replace(found[0], "") for key in ("stderr", "output")}
    root = posixpath.relpath(found[2], WORKSPACE) if found[2] else None
    return json.dumps(
        event | own | {"command": found[3], "root": root, "changed": found[1] == "changed"}
    ).encode()
