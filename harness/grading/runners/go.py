"""`go test`, read from the events that it prints with `-json`."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.campaign.tree import Tree
from harness.common.errors import Refused
from harness.common.text import once
from harness.common.value import parse_object
from harness.grading.runners.host import ask_host, images_own, official_image, wrapper
from harness.grading.runners.protocol import (
    Execution,
    Installation,
    Provision,
    Report,
    Result,
    TestRunner,
    merged,
)
from harness.sandbox.protocol import PROJECT_FILES, TOOLCHAIN, Sandbox

_RESULTS: dict[str, Result] = {"pass": "passed", "skip": "skipped", "fail": "failed"}
_MANIFESTS = re.compile(r"(?!(.*/)?(vendor|testdata)/)(.*/)?go\.(mod|sum|work|work\.sum)")
_ROOT = "/opt/go"
_IMAGES_ROOT = f"{TOOLCHAIN}/goroot"


class GoTest(TestRunner):
    name = "go-test"
    program = "go"
    manifest = "go.mod"

    def is_test(self, path: str) -> bool:
        return path.endswith("_test.go")

    def is_used_by(self, tree: Tree) -> bool:
        return any(posixpath.basename(path) == "go.mod" for path in tree) and any(map(self.is_test, tree))

    def is_run_by(self, command: str) -> bool:
        return bool(re.search(r"\bgo (-C \S+ )?test\b", command))

    def command(self, tree: Tree, files: Sequence[str] = ()) -> str:
        modules = [
            posixpath.dirname(path) for path in tree if _MANIFESTS.fullmatch(path) and path.endswith(".mod")
        ]
        packages: dict[str, list[str]] = {}
        for path in sorted(files or filter(self.is_test, tree)):
            module = max((at for at in modules if not at or path.startswith(f"{at}/")), key=len, default="")
            inside = posixpath.relpath(posixpath.dirname(path) or ".", module or ".")
            packages.setdefault(module, []).append(f"./{inside}".removesuffix("/.") if files else "./...")
        # A newer vet finds fault with old code, and that is no test's failure.
        return "; ".join(
            shlex.join(["go", *(["-C", module] if module else []), "test", "-vet=off", *once(listed)])
            for module, listed in packages.items()
        )

    def environment(self, mark: str) -> Mapping[str, str]:
        return {"GOFLAGS": "-json -count=1"}

    async def report(self, sandbox: Sandbox, execution: Execution) -> Report:
        events = [event for line in execution.done.stdout.splitlines() if (event := parse_object(line))]
        ended = [event for event in events if str(event.get("Action")) in _RESULTS]
        tests = (event for event in ended if event.get("Test"))
        results = merged(
            (f"{event.get('Package')} {event['Test']}", _RESULTS[event["Action"]]) for event in tests
        )
        output = "".join(str(event.get("Output", "")) for event in events) + execution.done.stderr.decode(
            errors="replace"
        )
        error = re.search(r"^\S+\.go:\d+:\d+: .*", output, re.MULTILINE)
        fault = f"it does not compile: {error[0]}" if error and not results else None
        return Report(results, None if ended else f"go test ended with exit {execution.done.code}", fault)

    def obstacle(self, tree: Tree, folder: Path) -> str | None:
        if lacking := super().obstacle(tree, folder):
            return lacking
        if "go.mod" in tree and not (folder / "vendor").is_dir():
            try:
                ask_host(self.name, ["go", "list", "-mod=readonly", "-m", "all"], folder)
            except Refused:
                return "The tests need what Go cannot fetch. Make `go list -m all` work"
        return None

    def image(self, folder: Path) -> str:
        return official_image("golang", ask_host(self.name, ["go", "version"], folder))

    async def provision(self, tree: Tree, folder: Path, *, lend: bool) -> Provision:
        files = {path: file.data for path, file in tree.items() if _MANIFESTS.fullmatch(path)}
        sources = (file.text for path, file in tree.items() if path.endswith(".go"))
        imports = {
            name for text in sources for name in re.findall(r'(?m)^(?:import|\t)[ \w.]*"([\w./-]+)"$', text)
        }
        files["imports"] = "\n".join([*sorted(imports), ""]).encode()
        if not lend:
            return Provision({}, images_own(_IMAGES_ROOT, "go env GOROOT") + _set_up(_IMAGES_ROOT), files)
        lent = self.installation(folder)
        return Provision(lent.mounts, _set_up(lent.root), files)

    def installation(self, folder: Path) -> Installation:
        root = Path(ask_host(self.name, ["go", "env", "GOROOT"], folder))
        # A distribution's Go keeps its sources behind links, in a place that every sandbox sees anyway.
        return Installation(str(root)) if root.is_relative_to("/usr") else Installation(_ROOT, {_ROOT: root})


def _set_up(root: str) -> str:
    """Returns shell code that fetches the modules, and compiles them and the standard library once."""
    common = f"""export GOROOT={root} GOMODCACHE={TOOLCHAIN}/go/modules GOTOOLCHAIN=local
command -v cc > /dev/null && export CC=cc || export CGO_ENABLED=0"""
    go = f"""{common}
export GOCACHE=/tmp/go-build GOPROXY=off GOSUMDB=off
[ -d $GOCACHE ] || cp -Rs {TOOLCHAIN}/go/build $GOCACHE
exec {root}/bin/go "$@"
"""
    return f"""(
{common}
export GOCACHE={TOOLCHAIN}/go/build GOFLAGS="-modcacherw -mod=readonly" PATH={root}/bin:"$PATH"
cp -R {PROJECT_FILES} /tmp/go-project && chmod -R u+w /tmp/go-project && cd /tmp/go-project
find . -name go.mod | while read -r module; do
    (cd "$(dirname "$module")" && go mod download) || exit
    (cd "$(dirname "$module")" &&
        xargs go list -e -export testing testing/internal/testdeps < /tmp/go-project/imports
    ) > /dev/null 2>&1 || true
done
ln -sf {root}/bin/gofmt "$TOOLCHAIN/bin"
{wrapper("go", go)}
)"""
