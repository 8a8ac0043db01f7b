"""Getting and serving the local model, with small scripts in place of llama.cpp and its installer."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from functools import partial

import pytest

from harness.common.errors import Refused
from tests.support.project import ROOT, Repository
from tools import local_model
from tools.local_model import HOST, SLOTS, free_port, prepare, serving

# Like llama-server, it answers 503 while it loads. It records its arguments and answers beside its model.
SERVER = f"""#!{sys.executable}
import http.server, json, sys
options = dict(zip(sys.argv[2::2], sys.argv[3::2]))
statuses = []

class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        statuses.append(200 if statuses else 503)
        with open(options["--model"] + ".json", "w") as out:
            json.dump([options, statuses], out)
        self.send_response(statuses[-1])
        self.end_headers()

http.server.HTTPServer((options["--host"], int(options["--port"])), Health).serve_forever()
"""
INSTALLER = f"""#!{sys.executable}
import pathlib, sys
with open(sys.argv[0] + ".calls", "a") as calls:
    print(*sys.argv[1:], file=calls)
folder = pathlib.Path(sys.argv[sys.argv.index("--prefix") + 1], "bin")
folder.mkdir(parents=True)
(folder / "llama-server").touch()
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A folder with a model's file, an empty cache, and the only programs on PATH."""
    machine = Repository(tmp_path).write({"mine.gguf": "weights"})
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nice").symlink_to(shutil.which("nice"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return machine


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def test_without_llama_cpp_or_an_installer_it_says_what_to_install(machine):
    with pytest.raises(Refused, match="llama-server is not on PATH, and there is no micromamba"):
        prepare()


def test_a_missing_model_is_refused_before_anything_is_installed(machine):
    machine.write({"bin/conda": INSTALLER})
    with pytest.raises(Refused, match=r"other\.gguf is not a file"):
        prepare(machine.root / "other.gguf")
    assert not (machine.root / "bin/conda.calls").exists()


def test_an_installation_is_repeated_only_if_it_failed(machine):
    model = machine.root / "mine.gguf"
    machine.write({"bin/conda": INSTALLER + "sys.exit(1)\n"})
    with pytest.raises(Refused, match="could not be installed from conda-forge"):
        prepare(model)
    machine.write({"bin/conda": INSTALLER})
    (program, _), again = prepare(model), prepare(model)
    assert again == (program, model) and program.is_file() and program.is_relative_to(machine.root / "cache")
    calls = (machine.root / "bin/conda.calls").read_text().splitlines()
    assert len(calls) == 2 and "--override-channels --channel conda-forge llama.cpp=" in calls[1]


@pytest.mark.parametrize(
    ("converts", "quantizes", "message"),
    [(1, 0, "could not be downloaded and converted"), (0, 1, "llama-quantize failed(?s:.*)no space")],
)
def test_a_failed_step_leaves_no_model_in_the_cache(machine, monkeypatch, converts, quantizes, message):
    quantize = f'#!/bin/sh\necho half > "$2"; echo no space >&2; exit {quantizes}\n'
    uv = f'#!/bin/sh\necho half > "$5"; exit {converts}\n'
    machine.write({"bin/llama-server": SERVER, "bin/llama-quantize": quantize, "bin/uv": uv})
    monkeypatch.setattr(local_model, "find_uv_bin", lambda: machine.root / "bin/uv")
    with pytest.raises(Refused, match=message):
        prepare()
    assert not list((machine.root / "cache").rglob("*.gguf"))


def test_a_port_in_use_is_refused():
    with socket.create_server((HOST, 0)) as other, pytest.raises(Refused, match="Choose another with --port"):
        free_port(other.getsockname()[1])


def test_it_waits_for_the_model_and_gives_each_slot_the_whole_context(machine):
    machine.write({"bin/llama-server": SERVER})
    with serving(*prepare(machine.root / "mine.gguf"), context=1000) as server:
        options, statuses = json.loads((machine.root / "mine.gguf.json").read_text())
    assert statuses == [503, 200]
    assert server.url == f"http://127.0.0.1:{options['--port']}" and options["--host"] == "127.0.0.1"
    assert int(options["--ctx-size"]) == 1000 * int(options["--parallel"]) == 1000 * SLOTS
    assert server.process.poll() is not None


def test_a_server_that_cannot_load_its_model_is_quoted(machine):
    machine.write({"bin/llama-server": "#!/bin/sh\necho invalid magic >&2; exit 1\n"})
    expected = r"exited before it had loaded .*mine\.gguf\. Its log ends:\ninvalid magic"
    with pytest.raises(Refused, match=expected), serving(*prepare(machine.root / "mine.gguf")):
        pytest.fail("a dead server was yielded")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_the_command_prints_its_address_and_takes_the_server_with_it(machine, stop):
    machine.write({"bin/llama-server": SERVER})
    port = free_port(0)
    command = [sys.executable, "-m", "tools.local_model", "--port", str(port)]
    command += ["--model", machine.root / "mine.gguf"]
    heed = partial(signal.signal, stop, signal.SIG_DFL)  # The tests may be running under nohup.
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        first = process.stdout.readline()
        listened = is_listening(port)
        process.send_signal(stop)
    assert first.startswith(f"Serving mine at http://127.0.0.1:{port}") and listened
    assert process.returncode == 130 and not is_listening(port)
