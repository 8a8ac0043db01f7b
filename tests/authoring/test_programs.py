"""The programs that hooks and servers start are found, and provided or named."""

import io
import json
import shutil
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.agents.claude_code import layout
from harness.authoring.init import programs
from harness.campaign.tree import File
from harness.workspace.programs import read_command
from tests.support.contexts import context_of, scripted
from tests.support.layers import check_of, hook_file, initialised, page

SETTINGS = ".claude/settings.json"
SHELL = """#!/usr/bin/env bash
# never-run is only a comment
greet() { echo "hello; not-a-program"; }
folders=(front back); found+=("$1")
state=$(git status --short)
case "$1" in
    web|app) first-tool ;;
    *) greet | second-tool -r 'a | b' ;;
esac
if ! command -v third-tool > /dev/null; then exit 0; fi
cat <<EOF
also not-a-program
EOF
A=1 node "$(dirname "$0")/helper.js"
"""
needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")


def test_a_command_is_followed_through_its_scripts_to_their_programs_and_files():
    files = {
        "hooks/run.sh": SHELL,
        "hooks/helper.js": "const lib = require('./lib'); read('rules.json'); execSync('fourth-tool -v');",
        "hooks/lib.js": "",
        "hooks/rules.json": "{}",
        "hooks/unrelated.js": "",
    }
    tree = {path: File(text.encode()) for path, text in files.items()}
    command = read_command(tree, layout, '"$CLAUDE_PROJECT_DIR"/hooks/run.sh | jq . || true')
    assert set(command.files) == files.keys() - {"hooks/unrelated.js"}
    tools = {f"{nth}-tool" for nth in ("first", "second", "third", "fourth")}
    assert set(command.programs) == {"jq", "bash", "git", "cat", "node", "dirname", *tools}


@pytest.mark.slow
async def test_uv_runs_a_script_with_its_own_packages_and_no_network(tmp_path):
    script = '# /// script\n# dependencies = ["six==1.16.0"]\n# ///\nimport six\n'
    script += 'print("Six is", six.__version__)\n'
    hooks = [
        ("SessionStart", "uv run $CLAUDE_PROJECT_DIR/.claude/hooks/note.py"),
        ("UserPromptSubmit", "uv run python -V"),
    ]
    files = {".claude/hooks/note.py": script, "pyproject.toml": '[project]\nname = "own"\nversion = "1"\n'}
    project = initialised(tmp_path, files | {SETTINGS: hook_file(*hooks)})
    async with context_of(project) as context:
        output = await scripted(context, project.campaign.config.layers)
    assert "Six is 1.16.0" in output.given and "success: Python 3" in output.given and not output.change


@pytest.fixture
def registry(monkeypatch):
    """An npm registry on loopback that has one package, whose program has another name."""
    manifest = {"name": "tidy-up", "version": "1.2.3", "bin": {"tidier": "main.js"}}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        main = "#!/usr/bin/env node\nconsole.log('Tidied', ...process.argv.slice(2))"
        for name, text in (("package.json", json.dumps(manifest)), ("main.js", main)):
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            versions = {"1.2.3": manifest | {"dist": {"tarball": f"{url}/tidy-up.tgz"}}}
            index = json.dumps({"name": "tidy-up", "dist-tags": {"latest": "1.2.3"}, "versions": versions})
            body = {"/tidy-up": index.encode(), "/tidy-up.tgz": packed.getvalue()}.get(self.path)
            self.send_response(200 if body else 404)
            self.end_headers()
            self.wfile.write(body or b"{}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("npm_config_registry", url)
        programs._why_not_on_npm.cache_clear()
        yield
        server.shutdown()


@needs_npm
@pytest.mark.slow
async def test_npx_and_bunx_run_what_init_installed_and_a_server_that_npm_lacks_is_skipped(
    tmp_path, registry
):
    hooks = [("SessionStart", "npx -y tidy-up@1.2.3 once"), ("UserPromptSubmit", "bunx tidy-up@1.2.3 twice")]
    servers = {"mcpServers": {"gone": {"command": "npx", "args": ["-y", "@own/gone"]}}}
    project = initialised(tmp_path, {SETTINGS: hook_file(*hooks), ".mcp.json": json.dumps(servers)})
    config = project.campaign.config
    assert (
        config.sandbox.npm == ("tidy-up@1.2.3",)
        and "npm has no package @own/gone" in config.layers["gone"].skip
    )
    async with context_of(project) as context:
        output = await scripted(context, config.usable)
    assert "Tidied once" in output.given and "Tidied twice" in output.given


@pytest.mark.slow
async def test_what_cannot_be_provided_is_named_and_a_hook_that_cannot_start_holds_up_no_other_layer(
    tmp_path,
):
    hooks = [("SessionStart", "$CLAUDE_PROJECT_DIR/.claude/hooks/plain.sh"), ("Stop", "rare-tool --check")]
    files = {".claude/hooks/plain.sh": "echo Hello.", ".claude/skills/a/SKILL.md": page("a")}
    project = initialised(tmp_path, files | {SETTINGS: hook_file(*hooks)})
    assert "lacks rare-tool" in project.said and "plain.sh is not executable" in project.said
    assert "lacks the program rare-tool" in (await check_of(project))[0]
    assert project.json("run", "--layer", "a", "--repetitions", 1)["complete"]
    assert "chmod +x" in project.run("run", "--layer", "plain", code=2).stderr


def test_the_users_own_node_is_mounted_where_the_system_has_none(tmp_path, monkeypatch):
    own = tmp_path / "versions/node/v22"
    (own / "lib/node_modules/npm").mkdir(parents=True)
    (own / "bin").mkdir()
    (own / "bin/node").touch(0o755)
    monkeypatch.setattr(programs, "SYSTEM_PATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(own / "bin"), prepend=":")
    project = initialised(tmp_path / "project", {SETTINGS: hook_file(("Stop", "node -e 1"))})
    assert project.campaign.config.sandbox.mounts == {"/opt/node": str(own)} and "lacks" not in project.said


def test_a_dependency_whose_repository_does_not_answer_is_named_and_left_out(tmp_path):
    needs = '["attrs", "own-tool @ git+http://127.0.0.1:1/own/tool.git@abc123"]'
    project = initialised(tmp_path, {"pyproject.toml": f'[project]\nname = "own"\ndependencies = {needs}\n'})
    assert project.campaign.config.sandbox.packages == ("attrs",) and "lacks own-tool" in project.said
