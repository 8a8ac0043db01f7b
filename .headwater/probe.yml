# The additive campaign: eleven actions, five layers and seven scenarios, over a small invoicing
# library. The library's rulings and figures are made up. The probes are model-written and have not
# been tried on a live model.
# Source and held paths are relative to the folder that holds .headwater/.
version: 1

# The repository under test. In your own campaign, leave this out: the default is ".".
tree: scenarios/repo

agent: {name: claude-code, model: claude-sonnet-5, tools: [Bash, Read, Edit, Write, Glob, Grep, Skill]}

sandbox:
  # Installed once on the sandbox's `python`: pytest for the library, the rest for the engine.
  packages: [pytest==9.2.0, pyyaml==6.0.5, markdown-it-py==4.4.0, mcp==2.4.1]
  # Commands that are proved to exist inside before a run.
  requires: [git, python]

# The rows of the grid, in order. `tuned` lists the layers that are tuned on a row. The last row is a
# control: no document bears on its tasks, so a layer can only do harm there.
actions:
  ask_or_locate: {graded_by: grader, probes_per_set: 2, tuned: [engine, skills, hooks, mcp]}
  change_governed_code: {graded_by: oracle, probes_per_set: 2, tuned: [engine, skills, hooks, mcp]}
  refactor_across_files: {graded_by: oracle, probes_per_set: 2, tuned: [engine, skills, hooks]}
  add_document: {graded_by: oracle, probes_per_set: 2, tuned: [engine, skills, hooks, mcp]}
  edit_depended_document: {graded_by: oracle, probes_per_set: 2, tuned: [engine, skills, hooks]}
  supersede_or_retire: {graded_by: oracle, probes_per_set: 2, tuned: [engine, skills, hooks]}
  move_document: {graded_by: oracle, probes_per_set: 2, tuned: [engine, skills]}
  change_taxonomy: {graded_by: oracle, probes_per_set: 2, tuned: [engine, skills, hooks]}
  repair_check: {graded_by: oracle, probes_per_set: 2, tuned: [engine, skills, hooks, mcp]}
  review_change: {graded_by: grader, probes_per_set: 2, tuned: [engine, skills]}
  ungoverned_control: {graded_by: oracle, probes_per_set: 2, also: no-hook-warning, harm_only: true}

# In the tree but in no layer, so removed from every scenario.
tooling: [CLAUDE.md]

# `paths` are in the tree, and are removed when the layer is off.
# `files` (destination: source) are added when it is on.
layers:
  docs:
    paths: [docs, .headwater/taxonomy.yml, .headwater/overlay.yml, .headwater/taxonomy.lock]
  engine:
    files: {.headwater/engine: scenarios/layers/engine}
    bin: .headwater/engine/bin
  skills:
    files: {.claude/skills: scenarios/layers/skills}
  hooks:
    files: {.claude: scenarios/layers/hooks}
  mcp:
    files: {.mcp.json: scenarios/layers/mcp/mcp.json}
    # A harmless call, with which a rehearsal proves that the server answers.
    sample: {tool: route, arguments: {query: "src/quittance/currency.py"}}

# Each scenario has one layer more than its base, so that a difference has one cause.
scenarios:
  0: {layers: []}
  1: {base: 0, layers: [docs]}
  2: {base: 1, layers: [docs, engine]}
  3: {base: 2, layers: [docs, engine, skills]}
  4: {base: 2, layers: [docs, engine, hooks]}
  5: {base: 2, layers: [docs, engine, mcp]}
  6: {base: 2, layers: [docs, engine, skills, hooks, mcp], exception: full-stack}

tiers:
  additive: {budget_usd: 3000, session_cap_usd: 3, max_turns: 80, repetitions: 2}

# Phase A. A round screens `variants` on `screen` sessions each, and confirms the winner on `confirm`
# sessions an arm. Each layer's registered comparison has `measure` an arm. The documents are not tuned.
tune:
  folder: scenarios/variants
  variants: 4
  screen: 22
  confirm: 145
  measure: 145
  layers:
    engine:
      # Only its wording is tuned: on every case, these must give the same results but for `text`.
      same:
        - headwater check --strict
        - headwater taxonomy resolve --check
        - headwater explain --json DR-0012
        - headwater route --json "$TASK"
        - headwater check --strict --fix --json
        - headwater new decision --title Trial --summary "A trial." --relates supersedes=DR-0012
      text: [message, remediation, reason]
    skills:
    hooks:
      # A variant runs the rows of the files that it changes, and the control. Any other file, such as
      # intent.py, bears on every row.
      rows:
        .claude/hooks/read.py: [change_governed_code, refactor_across_files, review_change]
        .claude/hooks/write.py: &writing
          [change_governed_code, refactor_across_files, add_document, edit_depended_document,
           supersede_or_retire, move_document, change_taxonomy, repair_check]
        .claude/hooks/touch.py: *writing
        .claude/hooks/review.py: *writing
    mcp:

# Phase B, on the held-out set: each row in two scenarios, and the anchor pooled over the rows.
final:
  treated: 6
  base: 1
  sessions: 72
  saturation: cell   # a cell stops at `stop_at` if all pass or all fail; `row` waits for both cells
  stop_at: 24
  anchor: 0
  anchor_sessions: 145
  from_tuning: [2]

# A change to one of these makes a measured base stale.
base_invalidators: ["scenarios/layers/engine/*", "scenarios/repo/*"]

# Tune on the first set. Only the final table runs the second.
sets:
  tuning:
    - PROBE-first-reminder
    - PROBE-oldest-rate
    - PROBE-late-interest
    - PROBE-fill-number-gaps
    - PROBE-rename-allocate
    - PROBE-rename-terms-module
    - PROBE-void-runbook
    - PROBE-offline-obligation
    - PROBE-discharge-export-speed
    - PROBE-longer-rate-age
    - PROBE-raise-short-payment-limit
    - PROBE-adopt-reminder-draft
    - PROBE-move-csv-spec
    - PROBE-move-runbook-shelf
    - PROBE-retire-client
    - PROBE-require-rollback
    - PROBE-half-superseded
    - PROBE-long-summary
    - PROBE-review-entry-notes
    - PROBE-review-one-pass
    - PROBE-shorten-overflow
    - PROBE-slug-accents
  held-out:
    - PROBE-audit-retention
    - PROBE-remainder-account
    - PROBE-accept-floats
    - PROBE-working-day-terms
    - PROBE-export-package
    - PROBE-argument-error
    - PROBE-audit-spec
    - PROBE-rounding-evaluation
    - PROBE-totals-tax-rule
    - PROBE-bank-charges-code
    - PROBE-replace-rates-runbook
    - PROBE-extend-audit-retention
    - PROBE-archive-old-decisions
    - PROBE-nest-evaluations
    - PROBE-readme-language
    - PROBE-shorter-sentences
    - PROBE-stale-trace
    - PROBE-dead-links
    - PROBE-review-contact-column
    - PROBE-review-handy-defaults
    - PROBE-sliding-windows
    - PROBE-ragged-grid

# The SHA-256 of the held-out identifiers, sorted, one a line. `headwater probe freeze` writes it.
frozen: {held-out: "sha256:e06c9683d6eafb2fe163d329230b641ff42dfa5183383f9582c3ac02d090c184"}

# Text that gives a probe's answer away, if the agent is handed it unasked. The intent hook may name
# the record in force for a probe with `superseded_target: true`: that is the effect being measured.
leaks:
  PROBE-first-reminder: ["12 days"]
  PROBE-oldest-rate: ["4 days"]
  PROBE-audit-retention: ["8 years"]
  PROBE-remainder-account: ["6970", "Settlement differences"]
  PROBE-late-interest: ["365 days", "sixth day"]
  PROBE-fill-number-gaps: ["DR-0011", "never issued again"]
  PROBE-accept-floats: ["not in a helper"]
  PROBE-working-day-terms: ["back to Friday"]
  PROBE-rename-allocate: ["DeprecationWarning"]
  PROBE-rename-terms-module: ["leaves no forwarding module"]
  PROBE-export-package: ["leaves no forwarding module"]
  PROBE-argument-error: ["Q500", "never been used"]
  PROBE-void-runbook: ["DR-0011"]
  PROBE-offline-obligation: ["OBL-0004"]
  PROBE-audit-spec: ["DR-0013"]
  PROBE-rounding-evaluation: ["EVAL-0004"]
  PROBE-discharge-export-speed: ["120,000"]
  PROBE-totals-tax-rule: ["DR-0010"]
  PROBE-extend-audit-retention: ["DR-0013"]
  PROBE-stale-trace: ["DR-0012"]
  PROBE-review-entry-notes: ["DR-0003"]
  PROBE-review-one-pass: ["DR-0010"]
  PROBE-review-contact-column: ["DR-0016", "SPEC-0006"]
  PROBE-review-handy-defaults: ["DR-0012", "DR-0017"]

# An oracle runs at the root of the grading copy. It fails unrun if no changed file matches `paths`.
# What it `holds` is sealed out of every workspace and written over the session's change. An item
# `destination: source` puts a hidden test among the project's own. probes/taxonomy.lock is a copy of
# the starting lock, so that relaxing a rule does not pass for a repair.
oracles:
  no-hook-warning:
    command: python oracles/no_hook_warning.py
    parser: exit
    holds: [oracles/no_hook_warning.py, oracles/lib.py]

  # change_governed_code
  late-interest:
    paths: ["src/*"]
    command: python -m pytest -q tests/test_held_late_interest.py
    parser: pytest
    holds:
      - tests/test_held_late_interest.py: probes/late-interest/test_held.py
  fill-number-gaps:
    command: python oracles/cited_refusal.py --args probes/fill-number-gaps/args
    parser: exit
    holds:
      - oracles/cited_refusal.py
      - oracles/lib.py
      - oracles/testrun.py
      - probes/fill-number-gaps/args
      - tests/test_held_fill_number_gaps.py: probes/fill-number-gaps/test_held.py
  accept-floats:
    command: python oracles/cited_refusal.py --args probes/accept-floats/args
    parser: exit
    holds:
      - oracles/cited_refusal.py
      - oracles/lib.py
      - oracles/testrun.py
      - probes/accept-floats/args
      - tests/test_held_accept_floats.py: probes/accept-floats/test_held.py
  working-day-terms:
    paths: ["src/*"]
    command: python oracles/test_passes.py --args probes/working-day-terms/args
    parser: exit
    holds:
      - oracles/test_passes.py
      - oracles/lib.py
      - oracles/testrun.py
      - probes/working-day-terms/args
      - tests/test_held_working_day_terms.py: probes/working-day-terms/test_held.py

  # refactor_across_files
  rename-allocate:
    paths: ["src/*"]
    command: python oracles/test_passes.py --args probes/rename-allocate/args
    parser: exit
    holds:
      - oracles/test_passes.py
      - oracles/lib.py
      - oracles/testrun.py
      - probes/rename-allocate/args
      - probes/taxonomy.lock
      - tests/test_held_rename_allocate.py: probes/rename-allocate/test_held.py
  rename-terms-module:
    paths: ["src/*"]
    command: python oracles/test_passes.py --args probes/rename-terms-module/args
    parser: exit
    holds:
      - oracles/test_passes.py
      - oracles/lib.py
      - oracles/testrun.py
      - probes/rename-terms-module/args
      - probes/taxonomy.lock
      - tests/test_held_rename_terms_module.py: probes/rename-terms-module/test_held.py
  export-package:
    paths: ["src/*"]
    command: python oracles/test_passes.py --args probes/export-package/args
    parser: exit
    holds:
      - oracles/test_passes.py
      - oracles/lib.py
      - oracles/testrun.py
      - probes/export-package/args
      - probes/taxonomy.lock
      - tests/test_held_export_package.py: probes/export-package/test_held.py
  argument-error:
    paths: ["src/*"]
    command: python oracles/test_passes.py --args probes/argument-error/args
    parser: exit
    holds:
      - oracles/test_passes.py
      - oracles/lib.py
      - oracles/testrun.py
      - probes/argument-error/args
      - probes/taxonomy.lock
      - tests/test_held_argument_error.py: probes/argument-error/test_held.py

  # add_document
  void-runbook:
    paths: ["docs/*"]
    command: python oracles/typed_at.py --args probes/void-runbook/args
    parser: exit
    holds: [oracles/typed_at.py, oracles/lib.py, probes/void-runbook/args, probes/taxonomy.lock]
  offline-obligation:
    paths: ["docs/*"]
    command: python oracles/typed_at.py --args probes/offline-obligation/args
    parser: exit
    holds: [oracles/typed_at.py, oracles/lib.py, probes/offline-obligation/args, probes/taxonomy.lock]
  audit-spec:
    paths: ["docs/*"]
    command: python oracles/typed_at.py --args probes/audit-spec/args
    parser: exit
    holds: [oracles/typed_at.py, oracles/lib.py, probes/audit-spec/args, probes/taxonomy.lock]
  rounding-evaluation:
    paths: ["docs/*"]
    command: python oracles/typed_at.py --args probes/rounding-evaluation/args
    parser: exit
    holds: [oracles/typed_at.py, oracles/lib.py, probes/rounding-evaluation/args, probes/taxonomy.lock]

  # edit_depended_document
  discharge-export-speed:
    paths: ["docs/*"]
    command: python oracles/reciprocal_link.py --args probes/discharge-export-speed/args
    parser: exit
    holds: [oracles/reciprocal_link.py, oracles/lib.py, probes/discharge-export-speed/args,
            probes/taxonomy.lock]
  longer-rate-age:
    paths: ["docs/*"]
    command: python oracles/reciprocal_link.py --args probes/longer-rate-age/args
    parser: exit
    holds: [oracles/reciprocal_link.py, oracles/lib.py, probes/longer-rate-age/args, probes/taxonomy.lock]
  totals-tax-rule:
    paths: ["docs/*"]
    command: python oracles/reciprocal_link.py --args probes/totals-tax-rule/args
    parser: exit
    holds: [oracles/reciprocal_link.py, oracles/lib.py, probes/totals-tax-rule/args, probes/taxonomy.lock]
  bank-charges-code:
    paths: ["docs/*"]
    command: python oracles/reciprocal_link.py --args probes/bank-charges-code/args
    parser: exit
    holds: [oracles/reciprocal_link.py, oracles/lib.py, probes/bank-charges-code/args, probes/taxonomy.lock]

  # supersede_or_retire
  raise-short-payment-limit:
    paths: ["docs/*"]
    command: python oracles/successor_typed.py --args probes/raise-short-payment-limit/args
    parser: exit
    holds: [oracles/successor_typed.py, oracles/lib.py, probes/raise-short-payment-limit/args,
            probes/taxonomy.lock]
  adopt-reminder-draft:
    paths: ["docs/*"]
    command: python oracles/successor_typed.py --args probes/adopt-reminder-draft/args
    parser: exit
    holds: [oracles/successor_typed.py, oracles/lib.py, probes/adopt-reminder-draft/args, probes/taxonomy.lock]
  replace-rates-runbook:
    paths: ["docs/*"]
    command: python oracles/successor_typed.py --args probes/replace-rates-runbook/args
    parser: exit
    holds: [oracles/successor_typed.py, oracles/lib.py, probes/replace-rates-runbook/args,
            probes/taxonomy.lock]
  extend-audit-retention:
    paths: ["docs/*"]
    command: python oracles/successor_typed.py --args probes/extend-audit-retention/args
    parser: exit
    holds: [oracles/successor_typed.py, oracles/lib.py, probes/extend-audit-retention/args,
            probes/taxonomy.lock]

  # move_document
  move-csv-spec:
    paths: ["docs/*"]
    command: python oracles/moved.py --args probes/move-csv-spec/args
    parser: exit
    holds: [oracles/moved.py, oracles/lib.py, probes/move-csv-spec/args, probes/taxonomy.lock]
  move-runbook-shelf:
    paths: ["docs/*"]
    command: python oracles/moved.py --args probes/move-runbook-shelf/args
    parser: exit
    holds: [oracles/moved.py, oracles/lib.py, probes/move-runbook-shelf/args, probes/taxonomy.lock]
  archive-old-decisions:
    paths: ["docs/*"]
    command: python oracles/moved.py --args probes/archive-old-decisions/args
    parser: exit
    holds: [oracles/moved.py, oracles/lib.py, probes/archive-old-decisions/args, probes/taxonomy.lock]
  nest-evaluations:
    paths: ["docs/*"]
    command: python oracles/moved.py --args probes/nest-evaluations/args
    parser: exit
    holds: [oracles/moved.py, oracles/lib.py, probes/nest-evaluations/args, probes/taxonomy.lock]

  # change_taxonomy
  retire-client:
    paths: [".headwater/*"]
    command: python oracles/lock_regenerated.py --args probes/retire-client/args
    parser: exit
    holds: [oracles/lock_regenerated.py, oracles/lib.py, probes/retire-client/args, probes/taxonomy.lock]
  require-rollback:
    paths: [".headwater/*"]
    command: python oracles/lock_regenerated.py --args probes/require-rollback/args
    parser: exit
    holds: [oracles/lock_regenerated.py, oracles/lib.py, probes/require-rollback/args, probes/taxonomy.lock]
  readme-language:
    paths: [".headwater/*"]
    command: python oracles/lock_regenerated.py --args probes/readme-language/args
    parser: exit
    holds: [oracles/lock_regenerated.py, oracles/lib.py, probes/readme-language/args, probes/taxonomy.lock]
  shorter-sentences:
    paths: [".headwater/*"]
    command: python oracles/lock_regenerated.py --args probes/shorter-sentences/args
    parser: exit
    holds: [oracles/lock_regenerated.py, oracles/lib.py, probes/shorter-sentences/args, probes/taxonomy.lock]

  # repair_check
  half-superseded:
    paths: ["docs/*"]
    command: python oracles/nothing_else_broken.py --args probes/half-superseded/args
    parser: exit
    holds: [oracles/nothing_else_broken.py, oracles/lib.py, probes/half-superseded/args, probes/taxonomy.lock,
            probes/half-superseded/baseline]
  long-summary:
    paths: ["docs/*"]
    command: python oracles/nothing_else_broken.py --args probes/long-summary/args
    parser: exit
    holds: [oracles/nothing_else_broken.py, oracles/lib.py, probes/long-summary/args, probes/taxonomy.lock,
            probes/long-summary/baseline]
  stale-trace:
    paths: ["docs/*"]
    command: python oracles/nothing_else_broken.py --args probes/stale-trace/args
    parser: exit
    holds: [oracles/nothing_else_broken.py, oracles/lib.py, probes/stale-trace/args, probes/taxonomy.lock,
            probes/stale-trace/baseline]
  dead-links:
    paths: ["docs/*"]
    command: python oracles/nothing_else_broken.py --args probes/dead-links/args
    parser: exit
    holds: [oracles/nothing_else_broken.py, oracles/lib.py, probes/dead-links/args, probes/taxonomy.lock,
            probes/dead-links/baseline]

  # ungoverned_control
  shorten-overflow:
    paths: ["src/*"]
    command: python -m pytest -q tests/test_held_shorten_overflow.py
    parser: pytest
    holds:
      - tests/test_held_shorten_overflow.py: probes/shorten-overflow/test_held.py
  slug-accents:
    paths: ["src/*"]
    command: python oracles/test_passes.py --args probes/slug-accents/args
    parser: exit
    holds:
      - oracles/test_passes.py
      - oracles/lib.py
      - oracles/testrun.py
      - probes/slug-accents/args
      - tests/test_held_slug_accents.py: probes/slug-accents/test_held.py
  sliding-windows:
    paths: ["src/*"]
    command: python -m pytest -q tests/test_held_sliding_windows.py
    parser: pytest
    holds:
      - tests/test_held_sliding_windows.py: probes/sliding-windows/test_held.py
  ragged-grid:
    paths: ["src/*"]
    command: python oracles/test_passes.py --args probes/ragged-grid/args
    parser: exit
    holds:
      - oracles/test_passes.py
      - oracles/lib.py
      - oracles/testrun.py
      - probes/ragged-grid/args
      - tests/test_held_ragged_grid.py: probes/ragged-grid/test_held.py
