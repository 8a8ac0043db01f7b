"""A diagnosis in words and as JSON: its conclusion, its tree and its next question."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from harness.common.text import plural, some
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table, Verbatim
from harness.report.run_report import comparison_json
from harness.report.text import dollars
from harness.studies.diagnose.diagnosis import CAUSES, Diagnosis
from harness.studies.diagnose.evidence import at_stake
from harness.studies.diagnose.graph import Graph, Node, Propagation, atomicity
from harness.studies.diagnose.steps import NextStep

_NAMED_SESSIONS = 2
_WORDS = {True: "yes", False: "no", None: "open"}


def foremost(diagnoses: Sequence[Diagnosis]) -> Diagnosis:
    """Returns the diagnosis that most needs explaining: a loss, then whatever is no gain."""
    return min(diagnoses, key=lambda d: (d.case.result.verdict != "loss", d.case.result.verdict == "gain"))


def name_of(diagnosis: Diagnosis) -> str:
    comparison = diagnosis.case.result.comparison
    return comparison.label or comparison.treated


def conclusion(diagnosis: Diagnosis) -> str:
    case, root = diagnosis.case, diagnosis.graph.root
    if diagnosis.causes:
        evidence = diagnosis.causes[0].evidence[0]
        return f"{CAUSES[evidence.cause or ''].capitalize()}: {evidence.finding}."
    if root.status != "resolved":
        return "The records show no fault so far, and leave a question open."
    if root.id in ("gain", "loss"):
        return f"The records show no fault: the {root.id} is spread over probes, and it recurs."
    return f"The records show no fault: on these probes, they rule out {at_stake(case)}."


def one_diagnosis_blocks(diagnosis: Diagnosis) -> list[Block]:
    root, step = diagnosis.graph.root, diagnosis.step
    causes = list(dict.fromkeys(CAUSES[node.evidence[0].cause or ""] for node in diagnosis.causes))
    return [
        Heading(root.question.text),
        Paragraph(conclusion(diagnosis), "strong"),
        *([Paragraph(f"Also: {'; '.join(causes[1:])}.")] if causes[1:] else []),
        Paragraph(f"{root.status.capitalize()}: {_confidence(root)} ({root.confidence.reason}).", "quiet"),
        Bullets([_item(child) for child in root.children]),
        Heading(f"Next question: {step.question}"),
        *([Paragraph(f"First: {step.first}")] if step.first else []),
        Verbatim(step.command),
        Paragraph(f"Price: {_price(step, live=diagnosis.case.run.mode == 'live')}."),
    ]


def others_blocks(diagnoses: Sequence[Diagnosis]) -> list[Block]:
    rows = [[name_of(d), d.case.result.verdict or "none", conclusion(d)] for d in diagnoses]
    hint = "`headwater probe diagnose --comparison NAME` gives the tree of each."
    table = Table(["Comparison", "Verdict", "Diagnosis"], rows)
    return [Heading("The other comparisons"), table, Paragraph(hint, "quiet")] if rows else []


def _price(step: NextStep, *, live: bool) -> str:
    if not step.sessions:
        return "free"
    cost = "" if step.usd is None else f", about {dollars(step.usd)}{'' if live else ' live'}"
    return f"{plural(step.sessions, 'new session')}{cost}{'' if live else '; a rehearsal is free'}"


def _confidence(node: Node) -> str:
    trust = node.confidence
    return f"evidence {trust.evidence}, completeness {trust.completeness}, conclusion {trust.conclusion}"


def _item(node: Node) -> Bullet:
    head = f"{node.question.text} {_WORDS[node.answer].capitalize()}"
    if node.children:
        text = f"{head} ({node.status}; {_confidence(node)})."
        return Bullet(
            text, [_item(child) for child in node.children], "bad" if node.answer is False else "plain"
        )
    own, *others = node.evidence
    trust = "" if node.answer is None else f"; conclusion {node.confidence.conclusion}"
    behind = (
        [Bullet(f"from {some(own.sessions, _NAMED_SESSIONS)}{trust}", tone="quiet")] if own.sessions else []
    )
    for other in others:
        if other.answer is not None and other.run in node.confidence.conflicting:
            behind.append(Bullet(f"Run {other.run} disagrees: {other.finding}.", tone="warning"))
        elif other.answer is not None and other.run in node.confidence.corroborating:
            behind.append(Bullet(f"Run {other.run} agrees: {other.finding}.", tone="quiet"))
    text = f"{head}: {own.finding}."
    return Bullet(text, behind, "plain" if node.answer else "warning" if node.answer is None else "bad")


def diagnosis_json(diagnosis: Diagnosis) -> dict[str, Any]:
    graph, step = diagnosis.graph, diagnosis.step
    causes = list(dict.fromkeys(node.evidence[0].cause for node in diagnosis.causes))
    selected = diagnosis.selected.id if diagnosis.selected else None
    return {
        "name": name_of(diagnosis),
        "comparison": comparison_json(diagnosis.case.result),
        "question": graph.root.question.text,
        "conclusion": conclusion(diagnosis),
        "cause": causes[0] if causes else None,
        "causes": causes,
        "tree": _node(graph.root),
        "next": {
            "node": selected,
            "question": step.question,
            "first": step.first or None,
            "command": step.command,
            "sessions": step.sessions,
            "estimated_usd": step.usd,
        },
        "diagnostics": {
            "selectedChildNodeId": selected,
            **_decomposition(graph),
            **_propagation(graph.propagations[-1] if graph.propagations else None),
            "propagations": [_propagation(each) for each in graph.propagations],
            **_interaction(graph.root),
        },
    }


def _node(node: Node) -> dict[str, Any]:
    return {
        "id": node.id,
        "question": node.question.text,
        "why": node.question.why,
        "atomicity": atomicity(node.question)[0],
        "status": node.status,
        "answer": node.answer,
        **_confidence_json(node),
        "evidence": [asdict(evidence) for evidence in node.evidence],
        "children": [_node(child) for child in node.children],
    }


def _confidence_json(node: Node) -> dict[str, str]:
    trust = node.confidence
    return {
        "evidenceConfidence": trust.evidence,
        "completeness": trust.completeness,
        "conclusionConfidence": trust.conclusion,
    }


def _decomposition(graph: Graph) -> dict[str, Any]:
    root, nodes = graph.root, list(graph.root.walk())
    assessment, reason = atomicity(root.question)
    unsplit = [leaf.id for leaf in graph.leaves if atomicity(leaf.question)[0] == "composite"]
    stopped = (
        f"too few sound children for {', '.join(unsplit)}" if unsplit else "every question left is atomic"
    )
    return {
        "atomicityAssessment": assessment,
        "atomicityReason": reason,
        "atomicityDecisionReason": f"{'split' if root.children else 'asked as it stands'}, since {reason}",
        "decompositionAttempted": graph.proposed > 0,
        "decompositionAccepted": bool(root.children),
        "decompositionPerformed": bool(root.children),
        "decompositionDepth": max(len(node.ancestors()) for node in nodes),
        "decompositionStoppedReason": stopped,
        "proposedChildCount": graph.proposed,
        "acceptedChildCount": len(nodes) - 1,
        "rejectedChildren": [asdict(rejected) for rejected in graph.rejected],
        "childQualitySummary": {"accepted": len(nodes) - 1, **Counter(r.reason for r in graph.rejected)},
        "childUnknownCount": len(root.children),
        "childNodeIds": [child.id for child in root.children],
    }


def _propagation(step: Propagation | None) -> dict[str, Any]:
    return {
        "propagationPerformed": step is not None,
        "resolvedChildNodeId": step and step.child,
        "parentNodeId": step and step.parent,
        "parentStatusBefore": step and step.status[0],
        "parentStatusAfter": step and step.status[1],
        "parentConfidenceBefore": step and step.confidence[0],
        "parentConfidenceAfter": step and step.confidence[1],
        "affectedAncestorIds": list(step.ancestors) if step else [],
        "nextSelectedSibling": step and step.next_sibling,
        "parentResolved": step is not None and step.status[1] == "resolved",
    }


def _interaction(root: Node) -> dict[str, Any]:
    trust = root.confidence
    agree, disagree, again = len(trust.corroborating), len(trust.conflicting), len(trust.duplicate)
    alone = sum(
        child.status == "resolved" and not (child.confidence.corroborating or child.confidence.conflicting)
        for child in root.children
    )
    return {
        **_confidence_json(root),
        "corroboratingBranchCount": agree,
        "conflictingBranchCount": disagree,
        "duplicateEvidenceCount": again,
        "independentBranchCount": alone,
        "interactionSummary": f"other runs: {agree} agree, {disagree} disagree, {again} share sessions",
        "confidenceAdjustmentReason": trust.reason,
    }
