"""The file that a hook runs."""

import re
import shlex

from harness.campaign.tree import Tree, follow
from harness.sandbox.protocol import WORKSPACE
from harness.workspace.agent_setup import Hook

_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|(ba|z)?sh|node|ruby|perl)")
_FLAG = re.compile(r"-[BEISsuOx]+")


def hook_script(hook: Hook) -> str | None:
    """The workspace file that a hook's command plainly runs, if there is one."""
    command = re.sub(r"\$\{?CLAUDE_PROJECT_DIR(:-[^}]*)?\}?", WORKSPACE, hook.command)
    try:
        words = [*shlex.split(command), "", ""]
    except ValueError:
        return None
    interpreted = _INTERPRETER.fullmatch(words[0])
    script = next(word for word in words[1:] if not _FLAG.fullmatch(word)) if interpreted else words[0]
    script = script.removeprefix(f"{WORKSPACE}/").removeprefix("./")
    plain = re.fullmatch(r"[\w.][\w. -]*(/[\w. -]+)+", script)
    return script if plain else None


def missing_script(hook: Hook, tree: Tree) -> str | None:
    script = hook_script(hook)
    return script if script and follow(tree, script) not in tree else None
