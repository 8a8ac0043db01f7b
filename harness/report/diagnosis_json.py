"""A diagnosis as JSON."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from harness.report.diagnosis import conclusion, name_of
from harness.report.summary import comparison_json
from harness.studies.diagnose.diagnosis import Diagnosis
from harness.studies.diagnose.graph import Graph, Node, Propagation, atomicity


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
        **_confidence(node),
        "evidence": [asdict(evidence) for evidence in node.evidence],
        "children": [_node(child) for child in node.children],
    }


def _confidence(node: Node) -> dict[str, str]:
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
        **_confidence(root),
        "corroboratingBranchCount": agree,
        "conflictingBranchCount": disagree,
        "duplicateEvidenceCount": again,
        "independentBranchCount": alone,
        "interactionSummary": f"other runs: {agree} agree, {disagree} disagree, {again} share sessions",
        "confidenceAdjustmentReason": trust.reason,
    }
