# The shared base. See docs/process/changing-the-taxonomy.md.
version: 1
statuses: [draft, current, superseded, deprecated]
shelves:
  decisions: {path: docs/decisions, kind: decision}
  specs: {path: docs/specs, kind: spec}
  obligations: {path: docs/obligations, kind: obligation}
  evaluations: {path: docs/evaluations, kind: evaluation}
  runbooks: {path: docs/runbooks, kind: runbook}
  process: {path: docs/process, kind: process}
kinds:  # a kind may also list required front-matter keys (`facets`) and required `relations`
  decision: {prefix: DR, sections: [Context, Decision, Consequences]}
  spec: {prefix: SPEC, sections: [Purpose, Behaviour]}
  obligation: {prefix: OBL, sections: [Obligation, Discharge]}
  evaluation: {prefix: EVAL, sections: [Method, Result]}
  runbook: {prefix: RB, sections: [When, Steps]}
  process: {prefix: PD, sections: [Rule, Reason]}
facets: {}  # front-matter key: [its permitted values]
relations:  # with an inverse, both halves are required; in_force forbids a superseded target
  supersedes: {inverse: superseded_by}
  discharges: {inverse: discharged_by}
  refines: {inverse: refined_by, in_force: true}
  traces_to: {in_force: true}
  conflicts_with: {}
  governs: {target: path}
language:  # no contraction, over-long sentence or retired term, in a summary or in prose
  shelves: [specs, runbooks]
  paths: []  # more Markdown files under these rules
  max_sentence_words: 40
  max_summary_words: 30  # for every document
  retired_terms:  # term: replacement
    whitelist: allowlist
