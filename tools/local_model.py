"""Serves a small real model on loopback, through llama.cpp's Messages API.

The first time, it installs llama.cpp from conda-forge and gets SmolLM2-1.7B-Instruct from its hub.
"""

import argparse
import asyncio
import http.client
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from harness.common.errors import Refused
from harness.sandbox.cache import cache_root, cached, sole_builder

LLAMA_CPP_VERSION = "9222"
MODEL = "smollm2-1.7b-instruct"
# conda-forge's x86-64 build uses no AVX, and there this writes four times as fast as the 4-bit formats.
QUANTIZATION = "Q8_0"
CONTEXT_TOKENS = 8192
SLOTS = 2
HOST = "127.0.0.1"
_INSTALLERS = ("micromamba", "mamba", "conda")
_LOAD_SECONDS = 300
_LOG_LINES = 10


@dataclass(frozen=True)
class LocalServer:
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    def failure(self, what: str) -> Refused:
        end = self.log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
        return Refused("\n".join([f"llama-server {what}. Its log ends:", *end]))


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _run(command: Sequence[str | Path], failure: str) -> None:
    """Runs a step of the set-up. It prints to standard error, which leaves standard output to results."""
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2).returncode:
        raise Refused(failure)


async def llama_server() -> Path:
    """Returns the llama-server on PATH, or else conda-forge's, which is installed in the cache once."""
    if found := shutil.which("llama-server"):
        return Path(found)
    # A conda environment cannot be moved, so it is built in place and marked when it is whole.
    prefix = cache_root() / f"llama.cpp-{LLAMA_CPP_VERSION}"
    async with sole_builder(prefix.name):
        if not (prefix / "installed").exists():
            _install(prefix)
            (prefix / "installed").touch()
    return prefix / "bin/llama-server"


def _install(prefix: Path) -> None:
    installer = next(filter(None, map(shutil.which, _INSTALLERS)), None)
    if installer is None:
        raise Refused(
            "llama-server is not on PATH, and there is no micromamba, mamba or conda to install it with. "
            "Install one of those, or llama.cpp itself, and run this again."
        )
    _say(f"Installing llama.cpp {LLAMA_CPP_VERSION} from conda-forge in {prefix}")
    shutil.rmtree(prefix, ignore_errors=True)
    source = ("--override-channels", "--channel", "conda-forge", f"llama.cpp={LLAMA_CPP_VERSION}")
    _run(
        [installer, "create", "--yes", "--quiet", "--prefix", prefix, *source],
        "llama.cpp could not be installed from conda-forge. Fix the error above and run this again, "
        "or put your own llama-server on PATH.",
    )


async def model_file(server: Path) -> Path:
    """Returns the default model's GGUF file, which is downloaded and converted once."""

    async def build(folder: Path) -> None:
        quantize = shutil.which("llama-quantize", path=server.parent)
        if quantize is None:
            raise Refused(f"There is no llama-quantize beside {server}. Install it, or use --model FILE.")
        _say(f"Getting {MODEL}. The download is 3.4 GB, and converting it takes 5.3 GB more.")
        full = folder / "16-bit.gguf"
        _run(
            [find_uv_bin(), "run", "--quiet", "--script", Path(__file__).with_name("make_gguf.py"), full],
            "The model could not be downloaded and converted. Fix the error above and run this again, "
            "or give a GGUF file with --model FILE.",
        )
        done = subprocess.run(
            [quantize, full, folder / f"{MODEL}.gguf", QUANTIZATION], capture_output=True, errors="replace"
        )
        if done.returncode:
            end = done.stderr.splitlines()[-_LOG_LINES:]
            raise Refused(
                "\n".join([f"llama-quantize failed. Check the free space in {folder.parent}.", *end])
            )
        full.unlink()

    return await cached(MODEL, QUANTIZATION, build) / f"{MODEL}.gguf"


def prepare(model: Path | None = None) -> tuple[Path, Path]:
    """Returns llama-server and the model's file, after getting whichever is missing."""
    if model and not model.is_file():
        raise Refused(f"{model} is not a file. Give --model a GGUF file, or leave it out to use {MODEL}.")
    server = asyncio.run(llama_server())
    return server, model or asyncio.run(model_file(server))


def free_port(port: int) -> int:
    """Returns the port if it is free, and any free one for 0. So another server is never taken for ours."""
    try:
        with socket.create_server((HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise Refused(f"Cannot listen on port {port} ({error}). Choose another with --port.") from None


def _is_ready(port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False


@contextmanager
def serving(
    program: Path, model: Path, port: int = 0, context: int = CONTEXT_TOKENS
) -> Iterator[LocalServer]:
    """Yields a llama-server that has loaded its model, and ends it afterwards."""
    port = free_port(port)
    options = {
        "--model": model,
        "--alias": model.stem,
        "--host": HOST,
        "--port": port,
        "--parallel": SLOTS,
        # llama.cpp divides this among its slots.
        "--ctx-size": SLOTS * context,
        # By default it would keep up to 8 GB of old prompts.
        "--cache-ram": 0,
    }
    # It takes every core, so the harness and the user's other work come first.
    command = ["nice", str(program), "--jinja", *(str(word) for pair in options.items() for word in pair)]
    with (
        tempfile.NamedTemporaryFile(prefix="llama-server-", suffix=".log") as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        server = LocalServer(f"http://{HOST}:{port}", process, Path(log.name))
        try:
            deadline = time.monotonic() + _LOAD_SECONDS
            while not _is_ready(port):
                if process.poll() is not None:
                    raise server.failure(f"exited before it had loaded {model}")
                if time.monotonic() > deadline:
                    raise server.failure(f"did not load {model} in {_LOAD_SECONDS} seconds")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


def settings(model: str, url: str, context: int = CONTEXT_TOKENS) -> str:
    """Returns the lines of probe.yml that point a campaign at the server, and say that it costs nothing."""
    return (
        f"agent: {{name: api, model: {model}}}\n"
        f"prices:\n  {model}: {{input: 0, output: 0, context_window: {context}}}\n"
        f"mocks: [{url}]\n"
    )


@contextmanager
def as_command() -> Iterator[None]:
    """Turns a refusal into a message and exit 2. A signal to stop unwinds, so the server ends too."""
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    try:
        yield
    except Refused as error:
        _say(str(error))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.local_model", description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="default: %(default)s")
    parser.add_argument(
        "--model", type=Path, metavar="FILE", help=f"a GGUF file to serve in place of {MODEL}"
    )
    parser.add_argument(
        "--context", type=int, default=CONTEXT_TOKENS, help="tokens for each session; default: %(default)s"
    )
    args = parser.parse_args()
    if args.context < 1:
        parser.error("--context must be above 0.")
    with as_command():
        port = free_port(args.port)
        program, model = prepare(args.model)
        with serving(program, model, port, args.context) as server:
            print(
                f"Serving {model.stem} at {server.url} until Ctrl-C. Its log is {server.log}.\n\n"
                f"Put this in .headwater/probe.yml, and commit it:\n\n"
                f"{settings(model.stem, server.url, args.context)}\n"
                f"Then, in another terminal:\n\n"
                f"export ANTHROPIC_BASE_URL={server.url}\n"
                f"headwater probe run --layer NAME --live --ceiling-usd 5 --parallel {SLOTS}",
                flush=True,
            )
            raise server.failure(f"exited with status {server.process.wait()}")


if __name__ == "__main__":
    main()
