# The rules of oracles/fixtures/tree, in the real engine's format.
taxonomy: example/kettle
version: 1.0.0
purposes:
  ruling: {intent: say what was decided}
  procedure: {intent: say how to do a job}
facets:
  status:
    role: state
    required: true
    volatility: mutable
    values: [{value: draft, role: initial}, {value: current, role: live}, {value: superseded, role: terminal-retained}, {value: deprecated, role: terminal-retained}]
    guidance: {draft: proposed, current: in force, superseded: replaced, deprecated: withdrawn}
  summary: {role: scent, required: true, volatility: mutable}
regimes:
  lifecycle:
    usual: {initial: draft, transitions: {draft: [current], current: [superseded, deprecated]}, retain_terminal: true}
  language:
    plain: {tag: en}
anchors:
  code: {resolver: source-tree}
identifier_schemes:
  decision: {pattern: "{namespace}-{seq:04d}", namespace: DR, allocation: minted-once}
  runbook: {pattern: "{namespace}-{slug}", namespace: RB, allocation: minted-once}
kinds:
  page: {abstract: true, facets: {require: [status, summary]}}
  decision: {is_a: page, purpose: ruling, lifecycle: usual, identifier: {scheme: decision}, sections: {require: [Decision]}}
  runbook: {is_a: page, purpose: procedure, lifecycle: usual, language: plain, identifier: {scheme: runbook}, sections: {require: [Steps]}}
shelves:
  decisions: {path: docs/decisions/**, homogeneous: true, kind: decision}
  runbooks: {path: docs/runbooks/**, homogeneous: true, kind: runbook}
relations:
  supersedes: {family: succession, from: [page], to: [page], inverse: superseded_by, reciprocal: required, created_by: agent, on_target: {set_state: superseded}}
  refines: {family: derivation, nucleus: to, from: [runbook], to: [decision], inverse: refined_by, reciprocal: required, created_by: agent, lifecycle_sensitive: true}
  traces_to: {family: evidence, from: [page], to: [page], created_by: agent, lifecycle_sensitive: true}
  conflicts_with: {family: association, from: [page], to: [page], created_by: agent}
  governs: {family: governance, from: [page], to: [code], created_by: agent}
core:
  requires: [{facet_role: state}]
