"""The calls that read the records. They take a run's id or its start, and default to the latest."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from harness.common.errors import Refused
from harness.common.text import plural
from harness.project.base import Location, ProjectBase
from harness.report.exports import ExportFormat, export
from harness.report.overview import warnings_for
from harness.report.run_report import RunReport
from harness.report.session_pair import SessionPair, session_pair
from harness.report.sessions import SessionReader
from harness.results.result import load_result
from harness.runner.options import Message, Options, ProgressCallback
from harness.studies.compare.counts import CountComparison, compare_counts
from harness.studies.registry import load_report
from harness.studies.status import Status, load_status

if TYPE_CHECKING:
    from harness.studies.calibrate import Calibration
    from harness.studies.diagnose import DiagnosisReport


class Reading(ProjectBase):
    def status(self, *, live: bool = False) -> Status:
        with self._context(Options(live=live)) as context:
            return load_status(context)

    def report(self, run: str | None = None) -> RunReport[Any]:
        with self._store() as store:
            return load_report(store, store.run(run))

    def page(self, run: str | None = None) -> str:
        """Returns a run's report as one self-contained HTML page."""
        from harness.report.page import page
        from harness.studies.diagnose import load_diagnosis
        from harness.studies.diagnose.diagnosis import why_not

        campaign = None
        with suppress(Refused):
            campaign = self.campaign
        with self._store() as store:
            report = load_report(store, store.run(run))
            return page(
                store, report, [] if why_not(report) else load_diagnosis(store, report, campaign).findings()
            )

    def show(self, session: str, *, full: bool = False) -> SessionPair:
        """Returns one session and its pair, from task to evidence."""
        with self._store() as store:
            return session_pair(store, session, full=full)

    def export(
        self,
        output: Location | TextIO,
        run: str | None = None,
        *,
        format: ExportFormat = "csv",
        progress: ProgressCallback | None = None,
    ) -> None:
        """Writes a run's sessions to a file or a stream, one a line."""
        with self._store() as store:
            result = load_result(store, store.run(run))
            sessions, warnings = SessionReader(store, result.run), warnings_for(result)
            if closed := sum(map(sessions.is_closed, result.records)):
                warnings.append(
                    f"Left out until `final` is complete: the text of {plural(closed, 'held-out session')}."
                )
            for warning in warnings:
                (progress or (lambda event: None))(Message(warning))
            export(
                sessions, result, format, Path(output) if isinstance(output, str | os.PathLike) else output
            )

    def diagnose(self, run: str | None = None, *, comparison: str | None = None) -> DiagnosisReport:
        """Says why a run came out as it did, and what to ask next."""
        from harness.studies.diagnose import load_diagnosis

        with self._context(Options()) as context:
            report = load_report(context.store, context.store.run(run))
            return load_diagnosis(context.store, report, context.campaign, comparison)

    def calibrate(self, *draws: str, live: bool = False, **arguments: Any) -> Calibration:
        """Says how often the keep rule errs on recorded sessions. `Calibrate` lists the arguments."""
        from harness.studies.calibrate import Calibrate

        with self._context(Options(live=live)) as context:
            return Calibrate(draws=draws, **arguments).run(context)

    @staticmethod
    def compare(treated: str, base: str) -> CountComparison:
        """Applies the verdict and keep rules to bare counts, such as "32/48" and "21/48"."""
        return compare_counts(treated, base)
