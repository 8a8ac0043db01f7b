"""Waits for the jobs that a session started with `&`, which may be finishing its work."""

import re

DETACHED_SECONDS = 15
_DETACHES = re.compile(r"(?<![&>|<])&(?![&>])|\bsetsid\b")

WAIT_FOR_ORPHANS = rf"""
has_orphans() {{
    for process in /proc/[0-9]*; do
        read -r line 2> /dev/null < "$process/stat" && set -- ${{line##*) }} || continue
        [ "$2" = "$PPID" ] && [ "$1" != Z ] && [ "$process" != "/proc/$$" ] && return
    done
    false
}}
tenths=0
while [ $tenths -lt {DETACHED_SECONDS * 10} ] && has_orphans; do sleep 0.1; tenths=$((tenths + 1)); done
"""
"""Shell code for a sandbox command's first process. Orphans become children of that process's parent."""


def detaches(command: str) -> bool:
    """Says whether a shell command may leave a job running."""
    return bool(_DETACHES.search(command))
