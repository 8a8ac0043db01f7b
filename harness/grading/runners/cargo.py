"""`cargo test`, with tests in a `tests` folder and in inline `#[cfg(test)]` modules."""

import re
import shlex
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness.campaign.records import Grade, graded
from harness.campaign.tree import File, Tree
from harness.grading.parsers import broken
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
from harness.grading.syntax import inline_test_spans
from harness.sandbox.protocol import PROJECT_FILES, TOOLCHAIN, Sandbox

_TEST_FILE = re.compile(r"(.*/)?(tests/.+|tests?)\.rs")
_FUNCTION = re.compile(r"^[ \t]*((?:#\[[^\]]*\]\s*)+)(?:pub\s+)?(?:async\s+)?fn\s+(\w+)", re.MULTILINE)
_LINE = re.compile(
    r"^[ \t]*Running .*/(?P<target>\w+)-[0-9a-f]+\)$|^test (?P<test>\S+)(?: - .*?)? \.\.\. "
    r"(?P<result>ok|FAILED|ignored)",
    re.MULTILINE,
)
_RESULTS: dict[str, Result] = {"ok": "passed", "ignored": "skipped", "FAILED": "failed"}
_TARGET = re.compile(r"(.*/)?(src/(lib|main)|src/bin/.+|build)\.rs")
_ROOT = "/opt/rust"
_IMAGES_ROOT = f"{TOOLCHAIN}/rust"


class Cargo(TestRunner):
    name = "cargo-test"
    program = "cargo"
    manifest = "Cargo.toml"
    lock_files = ("Cargo.lock",)

    def is_test(self, path: str) -> bool:
        return bool(_TEST_FILE.fullmatch(path))

    def is_used_by(self, tree: Tree) -> bool:
        return "Cargo.toml" in tree

    def is_run_by(self, command: str) -> bool:
        return bool(re.search(r"\bcargo( \+\S+)? test\b", command))

    def command(self, tree: Tree, files: Sequence[str] = ()) -> str:
        """Building is most of the time, so it is always the whole suite. Documentation tests are left out."""
        # Cargo names each target on standard error, and two targets may have tests of one name.
        return "cargo test --offline --workspace --tests --no-fail-fast 2>&1"

    def may_hold_tests(self, path: str) -> bool:
        return path.endswith(".rs") and not self.is_test(path)

    def split(self, path: str, file: File) -> tuple[File, File | None]:
        is_source = self.may_hold_tests(path) and file.kind != "symlink" and b"test" in file.data
        if not is_source or not (spans := inline_test_spans(file)):
            return file, None
        ends, starts = [0, *(end for _, end in spans)], [*(start for start, _ in spans), None]
        code = b"".join(file.data[end:start] for end, start in zip(ends, starts, strict=True))
        tests = b"".join(b"\n" + file.data[start:end].strip() + b"\n" for start, end in spans)
        return File(code.rstrip() + b"\n", file.kind), File(tests)

    async def report(self, sandbox: Sandbox, execution: Execution) -> Report:
        done = execution.done
        output = done.stdout.decode(errors="replace")
        results = merged(_results(output))
        errors = re.findall(
            r"^error(?:\[E\d+\])?: .*",
            f"{output}\n{done.stderr.decode(errors='replace')}",
            re.M,
        )
        if any("could not compile" in error for error in errors):
            return Report(results, fault=errors[0])
        started = len(re.findall(r"^running \d+ tests?$", output, re.MULTILINE))
        if not started or started > len(re.findall(r"^test result: ", output, re.MULTILINE)):
            return Report(results, f"cargo test ended with exit {done.code} before it had finished")
        return Report(results)

    def grade(self, report: Report, execution: Execution, held: Tree) -> Grade:
        """Without a list, the held files say which tests must have run. Others may be ignored."""
        if failed := [id for id, result in report.results.items() if result == "failed"]:
            return graded("wrong", f"{failed[0]} failed")
        if report.fault:
            return graded("wrong", report.fault)
        if report.unfinished:
            return broken(report.unfinished, execution.done)
        lines = _results(execution.done.stdout.decode(errors="replace"))
        passed = Counter(re.split(r"::| ", id)[-1] for id, result in lines if result == "passed")
        wanted = Counter(
            name for path, file in held.items() if ".rs" in path for name in _test_names(file.text)
        )
        if missing := wanted - passed:
            return graded("wrong", f"the held test {min(missing)} did not run")
        if execution.done.code or not passed:
            return graded(
                "wrong", f"{passed.total()} tests passed, and the command exited {execution.done.code}"
            )
        return graded(None, f"{passed.total()} passed")

    def image(self, folder: Path) -> str:
        return official_image("rust", ask_host(self.name, ["rustc", "--version"], folder))

    async def provision(self, tree: Tree, folder: Path, *, lend: bool) -> Provision:
        home = self.home(tree) or ""
        if not lend:
            linking = images_own(_IMAGES_ROOT, "rustc --print sysroot")
            return Provision({}, linking + _set_up(_IMAGES_ROOT, home), _skeleton(tree))
        lent = self.installation(folder / home)
        return Provision(lent.mounts, _set_up(lent.root, home), _skeleton(tree))

    def installation(self, folder: Path) -> Installation:
        root = Path(ask_host(self.name, ["rustc", "--print", "sysroot"], folder))
        if root.is_relative_to("/usr"):
            return Installation(str(root))
        parts = (part for part in ("bin", "lib", "libexec") if (root / part).is_dir())
        return Installation(_ROOT, {f"{_ROOT}/{part}": root / part for part in parts})


def _set_up(root: str, home: str) -> str:
    """Returns shell code that fetches and compiles the dependencies, which saves each sandbox minutes.

    The project's own crates are empty here, so what was built of them is thrown away.
    """
    workspace = shlex.quote(f"/tmp/crates/{home}".rstrip("/"))
    cargo = f"""export CARGO_HOME=/tmp/cargo CARGO_TARGET_DIR=/tmp/cargo/target CARGO_NET_OFFLINE=true
export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0 CARGO_PROFILE_TEST_DEBUG=0
[ -d $CARGO_HOME ] || cp -pR {TOOLCHAIN}/cargo/home $CARGO_HOME
exec {root}/bin/cargo "$@"
"""
    return f"""(
for program in {root}/bin/rust* {root}/bin/cargo-* {root}/bin/clippy-*; do
    [ ! -e "$program" ] || ln -sf "$program" "$TOOLCHAIN/bin"
done
{wrapper("cargo", cargo)}
cp -R {PROJECT_FILES} /tmp/crates && chmod -R u+w /tmp/crates && cd {workspace}
mkdir -p /tmp/cargo "$TOOLCHAIN/cargo"
CARGO_HOME=/tmp/downloads {root}/bin/cargo vendor "$TOOLCHAIN/cargo/vendor" > /tmp/cargo/config.toml
cargo build --quiet --workspace --tests --keep-going > /dev/null 2>&1 || true
cargo tree --workspace --depth 0 --prefix none | while read -r crate rest; do
    [ -z "$crate" ] || rm -rf /tmp/cargo/target/debug/.fingerprint/"$crate"-????????????????
done
cp -pR /tmp/cargo "$TOOLCHAIN/cargo/home"
)"""


def _results(output: str) -> Iterator[tuple[str, Result]]:
    target = ""
    for line in _LINE.finditer(output):
        if line["target"]:
            target = line["target"]
        else:
            yield f"{target} {line['test']}".strip(), _RESULTS[line["result"]]


def _test_names(text: str) -> Iterator[str]:
    """Yields the names of a file's tests, except those that the file itself leaves out."""
    for attributes, name in _FUNCTION.findall(text):
        if re.search(r"#\[(\w+::)?test\b", attributes) and not re.search(r"#\[(ignore|cfg)", attributes):
            yield name


def _skeleton(tree: Tree) -> dict[str, bytes]:
    """Returns the manifests, and an empty program for each target, which Cargo needs to read them."""
    files = {
        path: file.data for path, file in tree.items() if re.fullmatch(r"(.*/)?Cargo\.(toml|lock)", path)
    }
    targets = set(filter(_TARGET.fullmatch, tree))
    for path in [path for path in files if path.endswith(".toml")]:
        folder = path.removesuffix("Cargo.toml")
        with suppress(tomllib.TOMLDecodeError):
            manifest = tomllib.loads(tree[path].text)
            declared = [
                manifest.get("lib", {}),
                *(each for kind in ("bin", "test", "bench", "example") for each in manifest.get(kind, ())),
            ]
            endings = tuple(
                end
                for target in declared
                for end in (
                    f"/{target.get('path')}",
                    f"/{target.get('name')}.rs",
                    f"/{target.get('name')}/main.rs",
                )
            )
            targets |= {each for each in tree if each.startswith(folder) and f"/{each}".endswith(endings)}
    return dict.fromkeys(sorted(targets), b"fn main() {}\n") | files
