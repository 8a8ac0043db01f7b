"""Measures whether a repository's agent set-up makes a coding agent better. Start with `Project`.

Each name is imported when it is first used, so that `import harness` and `--help` are quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.authoring.mine.command import MineStopped
    from harness.common.errors import ProbeError, Refused, Stopped
    from harness.project import Project
    from harness.report.run_report import RunReport, RunStopped
    from harness.runner.options import Message, Progress, StopSignal
    from harness.studies.ablate import Ablate
    from harness.studies.attribute import Attribute
    from harness.studies.audit import Audit
    from harness.studies.compare import CompareLayer, CompareModels, CompareScenario
    from harness.studies.compare.against import CompareRef
    from harness.studies.final import Final
    from harness.studies.study import Study
    from harness.studies.trigger import Trigger
    from harness.studies.tune import Confirm, Measure, MeasureRow, Screen

__all__ = [
    "Ablate",
    "Attribute",
    "Audit",
    "CompareLayer",
    "CompareModels",
    "CompareRef",
    "CompareScenario",
    "Confirm",
    "Final",
    "Measure",
    "MeasureRow",
    "Message",
    "MineStopped",
    "ProbeError",
    "Progress",
    "Project",
    "Refused",
    "RunReport",
    "RunStopped",
    "Screen",
    "StopSignal",
    "Stopped",
    "Study",
    "Trigger",
]


_MODULES = (
    "common.errors",
    "runner.options",
    "report.run_report",
    "studies.registry",
    "project",
    "authoring.mine.command",
)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    modules = (import_module(f"harness.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
