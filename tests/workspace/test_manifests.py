import tomllib

from harness.campaign.tree import File
from harness.workspace.manifests import with_todays_versions


def updated(old, today, runner):
    old, today = ({path: File(text.encode()) for path, text in tree.items()} for tree in (old, today))
    return {path: file.text for path, file in with_todays_versions(old, today, [runner]).items()}


OLD = """[package]
name = "calc"  # ours
[dependencies]
a = "0.1"
alias = { package = "b", version = "1", optional = true }
own = { path = "own", version = "1" }
gone = "1"
[target.'cfg(unix)'.dev-dependencies]
bench = "1"
[dev-dependencies.c]
version = "2"
"""
TODAY = '[workspace.dependencies]\na = "0.4"\nb = { version = "2" }\nc = "3"\nown = "2"\n'


def test_an_old_crate_asks_for_todays_versions_and_keeps_the_rest():
    old = {"Cargo.toml": OLD, "tests/broken/Cargo.toml": "[oops"}
    found = updated(old, {"Cargo.toml": TODAY}, "cargo-test")
    manifest = tomllib.loads(found["Cargo.toml"])
    assert manifest["dependencies"] == {
        "a": "0.4",
        "alias": {"package": "b", "version": "2", "optional": True},
        "own": {"path": "own", "version": "1"},
        "gone": "1",
    }
    assert manifest["dev-dependencies"] == {"c": {"version": "3"}} and "bench" not in found["Cargo.toml"]
    assert "# ours" in found["Cargo.toml"] and found["tests/broken/Cargo.toml"] == "[oops"
    assert updated(old, {"Cargo.toml": TODAY}, "pytest") == updated(old, old, "cargo-test") == old


def test_an_old_go_module_keeps_its_name_and_gets_todays_requirements_unless_it_is_vendored():
    old = {"go.mod": "module calc\n\nrequire a v1.0.0\n", "go.sum": "old\n"}
    today = {"go.mod": "module calc/v2\n\nrequire a v1.2.0\n", "go.sum": "new\n"}
    assert updated(old, today, "go-test") == {
        "go.mod": "module calc\n\nrequire a v1.2.0\n",
        "go.sum": "new\n",
    }
    vendored = old | {"vendor/modules.txt": ""}
    assert updated(vendored, today, "go-test") == vendored
