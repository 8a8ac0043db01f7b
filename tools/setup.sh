#!/bin/sh
# Installs what `make demo` needs, and with --tests what `make test` needs too. It says what it installs,
# and it ends by running a command in a sandbox.
set -eu
cd "$(dirname "$0")/.."

has() { command -v "$1" > /dev/null 2>&1; }

system() {
    echo "Installing from the system's packages: $*"
    if [ "$(id -u)" = 0 ]; then as_root=""; else as_root=sudo; fi
    if has apt-get; then
        $as_root apt-get update -qq
        $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" > /dev/null
    elif has dnf; then
        $as_root dnf install -y -q "$@"
    elif has pacman; then
        $as_root pacman -S --needed --noconfirm "$@"
    else
        echo "This machine has no apt-get, dnf or pacman. Install $* yourself, then run this again." >&2
        return 1
    fi
}

go_toolchain() {
    if has micromamba; then
        echo "Installing Go from conda-forge in .tools/go"
        micromamba create --quiet --yes --prefix "$PWD/.tools/go" --channel conda-forge go-nocgo
    else
        system golang-go
    fi
}

python_packages() {
    if has uv; then
        uv=uv
    else
        uv=.tools/bin/uv
        if [ ! -x $uv ]; then
            echo "Installing uv in .tools"
            has python3 || system python3
            python3 -c "import ensurepip" 2> /dev/null || system python3-venv
            python3 -m venv .tools
            .tools/bin/pip install --quiet "$(grep '^uv==' requirements.lock)"
        fi
    fi
    echo "Installing the versions of requirements.lock, Claude Code among them, in .venv"
    $uv venv --quiet --allow-existing --python ">=3.11" .venv
    $uv pip install --quiet --python .venv --compile-bytecode --requirements requirements.lock
    $uv pip install --quiet --python .venv --no-deps --editable .
}

has git || system git

if [ "${1:-}" = --tests ]; then
    has bwrap || system bubblewrap
    has chromium || system chromium fonts-dejavu-core
    has fusermount3 || system fuse3
    has debootstrap || system debootstrap
    # The test runners are tried with their real toolchains.
    has cargo || system cargo
    has npm || system npm
    has go || [ -x .tools/go/bin/go ] || go_toolchain
elif [ "$(uname)" = Linux ]; then
    # A Docker engine that answers may still be unable to get an image, so bubblewrap comes first.
    has bwrap || system bubblewrap || echo "bubblewrap could not be installed, so Docker will be tried." >&2
fi

stamp="$(cat requirements.lock pyproject.toml | cksum) $PWD"
if [ "$(cat .venv/.installed 2> /dev/null)" != "$stamp" ]; then
    python_packages
    echo "$stamp" > .venv/.installed
fi

.venv/bin/python tools/try_sandbox.py
