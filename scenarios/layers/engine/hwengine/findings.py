"""One thing that a rule found."""

import re
from typing import NamedTuple

from hwengine import text
from hwengine.corpus import Page

_SEVERITY = {"relation.conflict.open": "warn", "change.path.governed": "info"}


class Finding(NamedTuple):
    rule: str
    severity: str
    path: str
    line: int
    column: int
    message: str
    remediation: str
    fixable: bool
    escape: str

    @property
    def is_live_error(self) -> bool:
        return self.severity == "error" and self.escape == "none"

    def __str__(self) -> str:
        return text.FINDING.format(**self._asdict()) + (text.FIXABLE if self.fixable else "")


def finding(page: Page, wording: str, at: int | str = 1, fixable: bool = False, **facts: object) -> Finding:
    """`at` is a line, or some text whose last mention in the front matter gives the line."""
    rule = wording.partition("/")[0]
    if isinstance(at, str):
        at = page.source.count("\n", 0, max(page.source.rfind(at, 0, page.source.find("\n---")), 0)) + 1
    message, remediation = (template.format(**facts) for template in text.RULES[wording])
    escaped = re.search(rf"<!--\s*headwater allow={re.escape(rule)}\s", page.body)
    escape = "suppression" if escaped else "none"
    return Finding(
        rule, _SEVERITY.get(rule, "error"), page.path, at, 1, message, remediation, fixable, escape
    )
