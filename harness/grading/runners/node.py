"""Node's own test runner, `node --test`, from version 20.8."""

import posixpath
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.campaign.tree import Tree, tree_digest
from harness.common.errors import Refused
from harness.common.tasks import in_thread
from harness.common.value import Json, digest, parse_object
from harness.grading.runners.host import ask_host, official_image
from harness.grading.runners.junit import JUnit, report_folder
from harness.grading.runners.protocol import Installation, Provision
from harness.sandbox.cache import cached
from harness.sandbox.command import SYSTEM_PATH
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.disk import write_tree

_TEST_FILE = re.compile(
    r"(?!(.*/)?node_modules/)(.*/)?(test-[^/]*|([^/]*[._-])?(test|spec)|test/.*)\.[cm]?[jt]s"
)
_IMPORTS_IT = re.compile(rb"""["']node:test["']""")
_MANIFESTS = re.compile(r"(?!(.*/)?node_modules/)(.*/)?package\.json|package-lock\.json")
# Node looks for packages in each folder above the workspace.
_MODULES = "/node_modules"
_NEEDED_OPTION = re.compile(
    r"(?<!\S)(?:(?:--import|--require|-r|--loader|--conditions|--test-concurrency)[= ][\w./@-]+"
    r"|--expose-gc|--experimental-(?!test-coverage)[a-z-]+(?![\w=-]))"
)
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")
# Bundlers and test tools keep compiled copies of today's code there.
_CACHES = shutil.ignore_patterns(".cache", ".vite*", ".tmp")
_FOR_MACOS = ("*-darwin-*", "@*/*darwin-*", ".pnpm/*darwin-*")


class NodeTest(JUnit):
    name = "node-test"
    program = "node"
    manifest = "package.json"
    searches_workspace = False

    def is_test(self, path: str) -> bool:
        return bool(_TEST_FILE.fullmatch(path))

    def is_used_by(self, tree: Tree) -> bool:
        return bool(self._suite(tree))

    def is_run_by(self, command: str) -> bool:
        return bool(re.search(r"\bnode\b[^;&|]* --test(?![\w-])", command))

    def command(self, tree: Tree, files: Sequence[str] = ()) -> str:
        """The files are named, because Node's own search would run helpers and scripts too."""
        suite = self._suite(tree)
        named = [path for path in files if path in suite] or list(files) or _as_patterns(suite, tree)
        words = (word if "*" in word else shlex.quote(word) for word in named)
        return " ".join(["node", *_own_options(tree), "--test", *words])

    def _suite(self, tree: Tree) -> list[str]:
        return sorted(path for path in tree if self.is_test(path) and _IMPORTS_IT.search(tree[path].data))

    def environment(self, mark: str) -> Mapping[str, str]:
        reporter = f"--test-reporter=junit --test-reporter-destination={report_folder(mark)}/report.xml"
        return {"NODE_OPTIONS": f"{reporter} --test-reporter=tap --test-reporter-destination=stdout"}

    def obstacle(self, tree: Tree, folder: Path) -> str | None:
        if lacking := super().obstacle(tree, folder):
            return lacking
        project = _manifest(tree)
        versions = (
            own for key in ("dependencies", "devDependencies") for own in (project.get(key) or {}).values()
        )
        from_registry = any(not re.search("[:/]", str(version)) for version in versions)
        if from_registry and not (folder / "node_modules").is_dir() and _imports_a_dependency(tree):
            try:
                ask_host(self.name, ["npm", "view", "--fetch-retries=0", "npm", "name"], folder.parent)
            except Refused:
                return "The tests need packages, and npm cannot reach its registry. Install them"
        return None

    def image(self, folder: Path) -> str:
        return official_image("node", ask_host(self.name, ["node", "--version"], folder))

    def installation(self, folder: Path) -> Installation:
        if shutil.which("node", path=SYSTEM_PATH):
            return super().installation(folder)
        if not (node := shutil.which("node")):
            raise Refused("`sandbox.runners` has node-test, and Node is not on PATH. Install it.")
        home = Path(node).resolve().parent.parent
        parts = (part for part in ("bin", "lib") if (home / part).is_dir())
        return Installation("/opt/nodejs", {f"/opt/nodejs/{part}": home / part for part in parts})

    async def provision(self, tree: Tree, folder: Path, *, lend: bool) -> Provision:
        mounts = dict(self.installation(folder).mounts) if lend else {}
        setup = ['mkdir -p "$TOOLCHAIN/bin"']
        if mounts:
            setup.append('ln -sf /opt/nodejs/bin/node /opt/nodejs/bin/np[mx] "$TOOLCHAIN/bin"')
        if (folder / "node_modules").is_dir() or _imports_a_dependency(tree):
            manifests = {path: tree[path] for path in tree if _MANIFESTS.fullmatch(path)}
            mounts[_MODULES] = await _packages(manifests, folder / "node_modules")
        return Provision(mounts, "\n".join(setup))


def _own_options(tree: Tree) -> list[str]:
    """Returns the options of the project's test script that its tests may need, such as a loader."""
    script = str((_manifest(tree).get("scripts") or {}).get("test", ""))
    return _NEEDED_OPTION.findall(script) if "--test" in script else []


def _manifest(tree: Tree) -> Json:
    return (parse_object(tree["package.json"].data) if "package.json" in tree else None) or {}


def _imports_a_dependency(tree: Tree) -> bool:
    """Says whether the code or its tests need a package. Many projects have some only for their linters."""
    project = _manifest(tree)
    names = [name for key in ("dependencies", "devDependencies") for name in project.get(key) or ()]
    imports = re.compile(
        rf"""(?:from |require\(|import\(?) ?["'](?:{"|".join(map(re.escape, names)) or "(?!)"})["'/]"""
    )
    tests = (
        file for path, file in tree.items() if _TEST_FILE.fullmatch(path) and _IMPORTS_IT.search(file.data)
    )
    return bool(project.get("dependencies")) or any(imports.search(file.text) for file in tests)


async def _packages(manifests: Tree, installed: Path) -> Path:
    """Returns a folder with a copy of the installed packages, or else with a fresh installation.

    None of their scripts is run. Each of the project's own packages becomes a link into the workspace.
    """

    async def build(folder: Path) -> None:
        modules = folder / "node_modules"
        # A package with compiled code has a part for each system, and npm installs only this one's.
        if installed.is_dir() and not any(any(installed.glob(part)) for part in _FOR_MACOS):
            await in_thread(shutil.copytree, installed, modules, symlinks=True, ignore=_CACHES)
        else:
            write_tree(manifests, folder)
            modules.mkdir()
            verb = "ci" if "package-lock.json" in manifests else "install"
            command = ["npm", verb, "--ignore-scripts", "--no-audit", "--no-fund"]
            command += [] if sys.platform == "linux" else ["--os=linux", "--libc=glibc"]
            await in_thread(ask_host, NodeTest.name, command, folder)
        await in_thread(_link_own_packages, manifests, modules)

    changed = installed.is_dir() and (str(installed), installed.stat().st_mtime_ns)
    return await cached("node-modules", digest([tree_digest(manifests), changed]), build) / "node_modules"


def _link_own_packages(manifests: Tree, modules: Path) -> None:
    """A dependency may bring a later release of the project, with the fix in it."""
    for path, file in manifests.items():
        name = str((parse_object(file.data) or {}).get("name", ""))
        is_sample = re.search(r"(^|/)(tests?|fixtures?|__fixtures__|examples?)/", path)
        if path.endswith("package.json") and _PACKAGE_NAME.fullmatch(name) and not is_sample:
            for copy in list(modules.parent.glob(f"node_modules/**/{name}")):
                if copy.parents[name.count("/")].name == "node_modules":
                    copy.unlink() if copy.is_symlink() else shutil.rmtree(copy, ignore_errors=True)
            (modules / name).parent.mkdir(exist_ok=True)
            (modules / name).symlink_to(f"{WORKSPACE}/{posixpath.dirname(path)}")


def _as_patterns(suite: Sequence[str], tree: Tree) -> list[str]:
    """Returns the files, with a shell pattern in place of those that are all that it would match."""
    groups: dict[str, list[str]] = {}
    for path in suite:
        plain = re.fullmatch(r"([\w./-]*/)?[^/]*?((\.test|\.spec)?\.\w+)", path)
        groups.setdefault(f"{plain[1] or ''}*{plain[2]}" if plain else path, []).append(path)

    def is_exact(pattern: str) -> bool:
        matches = re.compile(re.escape(pattern).replace(r"\*", "[^/]*"))
        return len(groups[pattern]) > 2 and sum(bool(matches.fullmatch(path)) for path in tree) == len(
            groups[pattern]
        )

    return [word for pattern, paths in groups.items() for word in ([pattern] if is_exact(pattern) else paths)]
