from harness.checks.findings import CheckReport, Finding


def test_a_note_on_many_probes_takes_one_line_and_the_json_keeps_each():
    alike = [Finding("cases", f"PROBE-{number}", "it has no wrong case.", "note") for number in range(30)]
    failures = [Finding("cases", f"PROBE-{number}", "it cannot pass.") for number in range(10)]
    report = CheckReport((*alike, Finding("fairness", "PROBE-7", "it is unfair.", "note"), *failures))
    lines = report.blocks()[0].text.splitlines()
    assert lines[:2] == [
        "note cases: PROBE-0, PROBE-1, PROBE-2 and 27 more: it has no wrong case.",
        "note fairness: PROBE-7: it is unfair.",
    ]
    assert sum(line.startswith("FAIL") for line in lines) == 10
    assert len(report.as_json()["notes"]) == 31
