"""Waits for the jobs that a session started with `&`, which may be finishing its work."""

import re

DETACHED_SECONDS = 15
_DETACHES = re.compile(r"(?<![&>|<])&(?![&>])|\bsetsid\b")

WAIT_FOR_ORPHANS = rf"""
tenths=0
while [ $tenths -lt {DETACHED_SECONDS * 10} ] &&
    grep -ls "^PPid:[[:space:]]*$PPID\$" /proc/[0-9]*/status | grep -qvx "/proc/$$/status"; do
    sleep 0.1; tenths=$((tenths + 1))
done
"""
"""Shell code for a sandbox command's first process. Orphans become children of that process's parent."""


def detaches(command: str) -> bool:
    """Says whether a shell command may leave a job running."""
    return bool(_DETACHES.search(command))
