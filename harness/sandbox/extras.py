"""The set-up commands behind `sandbox.npm` and `sandbox.wheels`, which let fetching tools work offline."""

import shlex
from collections.abc import Collection, Sequence

from harness.sandbox.protocol import TOOLCHAIN

NODE = "/opt/node"
"""The mount whose Node, if there is one, is put on PATH."""

# It stands in for npx and bunx, which would ask the registry about a program that is installed already.
_RUN_INSTALLED = rf"""#!/bin/sh
installed() {{
    while case $1 in -y | --yes | --no-install | --bun | -q | --quiet | --) ;; *) false ;; esac
    do shift; done
    name=$(echo "$1" | sed 's/\(.\)@.*/\1/') package={TOOLCHAIN}/lib/node_modules
    [ "$name" ] && shift || return
    [ -f "{TOOLCHAIN}/bin/$name" ] && exec "{TOOLCHAIN}/bin/$name" "$@"
    for program in {TOOLCHAIN}/bin/*; do
        case $(readlink -f "$program") in "$package/$name"/*) exec "$program" "$@" ;; esac
    done
}}
installed "$@"
exec "$(dirname "$(readlink -f "$(command -v node)")")/npx" "$@"
"""


def extra_setup(npm: Sequence[str], wheels: Sequence[str], mounts: Collection[str]) -> str:
    """Returns shell code that installs Node's packages as programs, and keeps wheels where uv finds them."""
    lines = []
    if NODE in mounts:
        lines += [
            'mkdir -p "$TOOLCHAIN/bin"',
            f'ln -sf {NODE}/bin/node {NODE}/bin/npm {NODE}/bin/npx "$TOOLCHAIN/bin"',
        ]
    if npm:
        lines += [
            'mkdir -p "$TOOLCHAIN/bin"',
            f'npm install --global --no-audit --no-fund --prefix "$TOOLCHAIN" -- {shlex.join(npm)}',
            'rm -f "$TOOLCHAIN/bin/npx" "$TOOLCHAIN/bin/bunx"',
            f'printf %s {shlex.quote(_RUN_INSTALLED)} | tee "$TOOLCHAIN/bin/npx" > "$TOOLCHAIN/bin/bunx"',
            'chmod 755 "$TOOLCHAIN/bin/npx" "$TOOLCHAIN/bin/bunx"',
        ]
    # One at a time, since two scripts may want versions that could not be installed together.
    lines += [f'pip wheel --quiet --wheel-dir "$TOOLCHAIN" -- {shlex.quote(wheel)}' for wheel in wheels]
    return "".join(f"{line}\n" for line in lines)
