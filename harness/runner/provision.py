"""What a campaign's sandboxes hold, and what they must not see."""

import re
from pathlib import Path

from harness.campaign.campaign import store_path
from harness.campaign.errors import Refused
from harness.campaign.source import read_text
from harness.runner.site import ExecutorSpec, SandboxKind
from harness.sandbox.command import SYSTEM_PATH
from harness.sandbox.protocol import Limits, Toolchain
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.pin import material, source_path

_INCLUDE = re.compile(r"^[ \t]*(?:-r|--requirement)[ \t=]*([^\s#]+).*$", re.MULTILINE)


def executor_spec(builder: WorkspaceBuilder, sandbox: SandboxKind, *, live: bool) -> ExecutorSpec:
    campaign = builder.campaign
    config = campaign.config.sandbox
    requirements = _requirements(campaign.root / config.requirements) if config.requirements else ""
    mounts = {inside: source_path(campaign, source) for inside, source in config.mounts.items()}
    checkout = next(
        (at for at in (campaign.root, *campaign.root.parents) if (at / ".git").exists()), campaign.root
    )
    return ExecutorSpec(
        sandbox,
        Toolchain(config.packages, requirements, config.setup, mounts, config.image),
        config.requires,
        Limits(memory_bytes=int(config.memory_gb * (1 << 30))),
        (checkout, store_path(campaign.root), *material(campaign), *_installed_copies(builder)),
        live,
        campaign.config.prices,
    )


def _requirements(path: Path, including: tuple[Path, ...] = ()) -> str:
    """With the files that it includes, since the toolchain is built without a view of the checkout."""
    if path.resolve() in including:
        raise Refused(f"sandbox.requirements: {path} includes itself.")
    text = read_text(path, str(path))
    return _INCLUDE.sub(lambda line: _requirements(path.parent / line[1], (*including, path.resolve())), text)


def _installed_copies(builder: WorkspaceBuilder) -> list[Path]:
    """A layer's command that the machine has too would be there in the arm that is to lack it."""
    needed = {"sh", "bash", "git", "python", "python3", *builder.campaign.config.sandbox.requires}
    commands = {name for offer in builder.offers.values() for name in offer.commands} - needed
    return [Path(folder, name) for folder in SYSTEM_PATH.split(":") for name in sorted(commands)]
