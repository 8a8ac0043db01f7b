"""`--fail-on` allows for the number of verdicts that could have failed it."""

import random
from dataclasses import replace

import pytest

from harness.campaign.plan import Comparison
from harness.campaign.records import graded
from harness.report.gate import harms
from harness.report.measures import measure_blocks
from harness.results.result import read_result
from harness.studies.audit.analysis import Analysis
from harness.studies.audit.findings import AuditFindings
from harness.studies.audit.show import AuditText
from tests.support.made_up_runs import ended, made_up_audit, made_up_records, made_up_run

PAIRS = 48


def table(rows, conventions=("tidy",)):
    comparisons = [Comparison(treated="1", base="0", probes=(f"PROBE-p{n:02}",)) for n in range(rows)]
    run = made_up_run(rows, PAIRS, comparisons=comparisons, mode="live")
    return run.replace(conventions=dict.fromkeys(conventions, "grader"))


def harmed(run, pairs):
    """The arms are alike, but in so many pairs of the first row, where each measure is worse when treated."""

    def bent(record):
        session = record.session
        is_hit = (session.arm, session.probe) == ("1", "PROBE-p00") and session.repetition <= pairs
        followed = {
            name: graded("wrong" if is_hit and name == "tidy" else None, "") for name in run.conventions
        }
        attempt = record.attempt.replace(cost_usd=1 + is_hit)
        return replace(ended(record, "wrong" if is_hit else None), attempt=attempt, conventions=followed)

    return read_result(run, list(map(bent, made_up_records(run))))


@pytest.mark.parametrize(("kind", "marginal"), [("loss", 5), ("cost", 9), ("convention", 5)])
def test_a_marginal_harm_fails_one_comparison_and_only_a_clear_one_fails_a_table(kind, marginal):
    assert len(harms(harmed(table(1), marginal), [kind])) == 1
    assert harms(harmed(table(11), marginal), [kind]) == []
    assert len(harms(harmed(table(11), 24), [kind])) == 1


def test_the_conventions_of_one_comparison_are_corrected_together_and_the_report_says_so():
    result = harmed(table(1, ("tidy", *"abcdefgh")), 5)
    assert result.comparisons[0].conventions["tidy"].verdict == "loss"
    assert harms(result, ["convention"]) == [] and "does not survive Holm" in str(measure_blocks(result))


@pytest.mark.parametrize(
    ("others", "pairs", "fails"), [("", 6, True), ("abcdefgh", 6, False), ("abcdefgh", 20, True)]
)
def test_an_audit_allows_for_its_conventions_too(others, pairs, fails):
    run = made_up_audit(["one"], PAIRS).replace(conventions=dict.fromkeys(["tidy", *others], "grader"))

    def bent(at, record):
        is_hit = at < 2 * pairs and run.plan.arm(record.session.arm).layers
        followed = {
            name: graded("wrong" if is_hit and name == "tidy" else None, "") for name in run.conventions
        }
        return replace(ended(record, None), conventions=followed)

    result = read_result(run, [bent(*each) for each in enumerate(made_up_records(run))])
    found = AuditFindings(Analysis(run, result.records, []).layers(), 2 * PAIRS, 0.7, "tokens", 0, 0)
    assert found.layers[0].conventions["tidy"].verdict == "loss"
    assert bool(harms(result, ["convention"], AuditText(result, found).section().concerns)) == fails


def test_eleven_rows_with_no_effect_seldom_fail():
    run, chance, losses, failures = table(11, ()), random.Random(0), 0, 0
    passes = [ended(record, None) for record in made_up_records(run)]
    fails = [ended(record, "wrong") for record in passes]
    for _ in range(30):
        result = read_result(run, list(map(chance.choice, zip(passes, fails, strict=True))))
        losses += any(own.verdict == "loss" for own in result.comparisons)
        failures += bool(harms(result, ["loss"]))
    assert failures <= 1 and losses >= 5
