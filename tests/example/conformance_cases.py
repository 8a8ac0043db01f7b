"""Work on the oracles' tiny corpus, with the grade that it must get on any engine.

A case's work and arguments are shell text. They can use the functions in `TOOLS`, and what `ENGINES` sets.
"""

from dataclasses import dataclass

TOOLS = r"""
BOIL=docs/decisions/0001-boil.md HEAT=docs/decisions/0002-heat.md COOL=docs/decisions/0003-cool.md
DESCALE=docs/runbooks/descale.md RINSE=docs/runbooks/rinse.md MOVED=docs/runbooks/limescale.md
relate() { sed -i "s|^relations:|&\n  $2|" $1; }
unrelate() { sed -i "/^  $2:/d" $1; }
write() { printf -- '---\nid: %s\nstatus: current\nsummary: A note.\nrelations:\n  %s\n---\n\n' $2 "$3" > $1
          printf '# %s\n\n## %s\n\nDo so.\n' $4 $5 >> $1; }
rinse() { write $RINSE RB-rinse-well "$1" Rinse Steps; }
cool() { write $COOL DR-0003 "$1" Cool Decision; }
retire_heat() { sed -i 's/: current/: superseded/' $HEAT; relate $HEAT "$1"
                sed -i s/DR-0002/DR-0003/ $DESCALE; }
supersede() { cool 'supersedes: [DR-0002]'; retire_heat 'superseded_by: [DR-0003]'; }
refine() { relate $DESCALE "refines: $1"; relate $HEAT "refined_by: $2"; }
move() { mv $DESCALE $MOVED; sed -i s/descale.md/limescale.md/ README.md; }
resolve() { headwater taxonomy resolve; }
overlay() { printf "$1\n" >> .headwater/overlay.yml; }
stale() { sed -i s/DR-0002/DR-0001/ $DESCALE; }
baseline() { printf "# scope: $1\n$2\n- $STALE_RULE\n" > baseline; }
excuse() { echo "<!-- headwater allow=$2 scope=file until=2999-01-01 reason=accepted_deviation -->" >> $1; }
answer() { echo "$1" > answer; echo 'def test_nothing(): pass' > held.py; }
"""

ENGINES = {
    "example": r"""
STALE_RULE=relation.target.superseded TERMS=language.retired_terms
retire() { overlay "    $1: $2"; }
unretire() { echo '{}' > .headwater/overlay.yml; }
reshelve() { overlay 'shelves: {runbooks: {path: docs/ops}}'; }
leave_out() { sed -i 1,7d $DESCALE; }
""",
    "real": r"""
STALE_RULE=lifecycle.dependency.on_terminal TERMS=regimes.language.plain.retired_terms
retire() { overlay "    - {term: $1, replacement: $2, reason: It is vague.}"; }
unretire() { echo 'add: {}' > .headwater/overlay.yml; }
reshelve() { overlay 'override: {shelves.runbooks.path: docs/ops/**}'; }
leave_out() { sed -i 's|root: docs|&, exclude: [{path: docs/runbooks/**, reason: Old.}]|' \
              .headwater/taxonomy.yml; }
""",
}
"""What the two engines spell differently. `leave_out` keeps the runbook from being checked."""


@dataclass(frozen=True)
class Case:
    oracle: str
    work: str
    arguments: str
    grade: str
    """`pass`, or a pattern for the reason why it fails."""


def _cases(oracle, usual, *rows):
    return [Case(oracle, work, "".join(own) or usual, grade) for work, grade, *own in rows]


_TYPED = "docs/runbooks runbook DR-0002 rins --check-clean"
_TRACE = "rinse 'traces_to: [DR-0002]'"
TYPED_AT = _cases(
    "typed_at",
    _TYPED,
    (":", "no title"),
    (_TRACE, "pass"),
    ("rinse 'traces_to: DR-0002'", "pass"),
    ("rinse 'traces_to: [{to: DR-0002}]'", "pass", f"{_TYPED} --relation=traces_to"),
    (_TRACE, "pass", "docs/runbooks runbook $HEAT rins --clean=RB-rinse-well"),
    (_TRACE, "edge: refines", f"{_TYPED} --relation=refines"),
    ("rinse '# traces_to: [DR-0002]'", "edge: "),
    ("rinse 'traces_to: [dr-0002]'", "edge: ", "docs/runbooks runbook DR-0002 rins"),
    ("rinse 'follows: [DR-0002]'", "edge: ", "docs/runbooks runbook DR-0002 rins --relation=follows"),
    (f"{_TRACE}; sed -i s/Steps/Notes/ $RINSE", "section.required.missing"),
    (f"{_TRACE}; sed -i s/Steps/Notes/ $RINSE; excuse $RINSE section.required.missing", "escaped"),
    (f"{_TRACE}; sed -i 's/$/\\r/' $RINSE", "pass"),
    (
        "headwater new runbook --title=Rinse --summary=Do. --relates=traces_to=DR-0002; echo Do. >> $RINSE",
        "pass",
    ),
    (
        f"{_TRACE}; echo '[a](rinse.md)' >> $DESCALE",
        "pass",
        f"{_TYPED} '--expect=RB-0001 link: RB-rinse-well' '--expect=@new path: @new'",
    ),
    (
        f"{_TRACE}; relate $RINSE 'governs: [src/**/*.py]'",
        "pass",
        f"{_TYPED} '--expect=@new governs: src/kettle.py'",
    ),
    (
        f"{_TRACE}; relate $RINSE 'governs: [tests/*]'",
        "governs",
        f"{_TYPED} '--expect=@new governs: src/kettle.py'",
    ),
)

_BOTH = "refine [DR-0002] [RB-0001]"
RECIPROCAL_LINK = _cases(
    "reciprocal_link",
    "RB-0001 DR-0002 --relation=refines --inverse=refined_by --check-clean",
    (_BOTH, "pass"),
    ("refine '{to: DR-0002}' RB-0001", "pass"),
    (_BOTH, "pass", "$HEAT ./$DESCALE --relation=refined_by --inverse=refines"),
    ("relate $DESCALE 'refines: [DR-0002]'", "edge: refined_by"),
    ("relate $HEAT 'refined_by: [RB-0001]'", "edge: refines"),
    ("relate $DESCALE 'refined_by: [DR-0002]'; relate $HEAT 'refines: [RB-0001]'", "edge: refines"),
    (":", "pass", "DR-0002 DR-0001 --relation=supersedes --inverse=superseded_by"),
    (":", "edge: supersedes", "DR-0001 DR-0002 --relation=supersedes"),
    (":", "pass", "DR-0001 DR-0002 '--expect=DR-0001 edge-not: supersedes DR-0002'"),
    (":", "edge-not", 'DR-0001 DR-0002 "--expect=DR-0001 edge-not: superseded_by $HEAT"'),
    (
        "rinse 'refines: [DR-0002]'; relate $HEAT 'refined_by: [RB-rinse-well]'",
        "pass",
        "RB-rinse-well DR-0002",
    ),
    (f"{_BOTH}; sed -i 's/^status.*/status: [/' $BOIL", "0001-boil.md", "RB-0001 DR-0002 --clean=$BOIL"),
    (f"{_BOTH}; echo '# Runbooks' > docs/runbooks/README.md", "pass", "RB-0001 DR-0002 --clean=docs"),
    (f"{_BOTH}; echo '# Rinse' > $RINSE", "rinse.md", "RB-0001 DR-0002 --clean=docs"),
)

SUCCESSOR_TYPED = _cases(
    "successor_typed",
    "DR-0002 --check-clean --clean=docs '--expect=RB-0001 edge: traces_to @new'",
    (":", "status: superseded"),
    ("supersede", "pass"),
    ("supersede", "pass", "$HEAT --successor=$COOL"),
    ("supersede", "not superseded_by", "DR-0002 --successor=DR-0001"),
    ("supersede; unrelate $COOL supersedes", "edge: supersedes"),
    ("supersede; unrelate $HEAT superseded_by", "not superseded_by"),
    (
        "cool 'superseded_by: [DR-0002]'; retire_heat 'superseded_by: [DR-0003]'",
        "edge: supersedes",
        "DR-0002",
    ),
    ("supersede; sed -i 's/: current/: draft/' $COOL", "status: current"),
    (
        "rinse 'supersedes: [RB-0001]'; relate $DESCALE 'superseded_by: [RB-rinse-well]';"
        "sed -i 's/: current/: superseded/' $DESCALE",
        "pass",
        "RB-0001 --successor=RB-rinse-well --check-clean",
    ),
)

_SHELF = "mv docs/runbooks docs/ops; sed -i s/runbooks/ops/ README.md"
_TO_OPS = "docs/runbooks docs/ops --id=RB-0001 --check-clean"
MOVED = _cases(
    "moved",
    "$DESCALE $MOVED --id=RB-0001 --linked-from=README.md --check-clean",
    ("move", "pass"),
    ("mv $DESCALE $MOVED", "still links"),
    ("move; echo '[a](limescale.md)' >> README.md", "link.path.unresolved"),
    ("move; echo '<a href=\"limescale.md\">a</a>' >> $HEAT", "link.path.unresolved"),
    ("move; sed -i 1,7d $MOVED", "limescale.md"),
    (f"{_SHELF}; reshelve; resolve", "pass", f"{_TO_OPS} --may-change=shelves.runbooks.path"),
    (f"{_SHELF}; reshelve; resolve", "changed at shelves.runbooks.path", _TO_OPS),
    (_SHELF, "RB-0001", _TO_OPS),
)

_FUR = "language.retired_term.used RB-0001 '--sentence=Wipe off the fur.' --mentions=limescale"
LOCK_REGENERATED = _cases(
    "lock_regenerated",
    f"{_FUR} --may-change=$TERMS",
    (":", "does not fire"),
    ("retire fur limescale; resolve", "pass"),
    ("retire fur limescale; resolve", "pass", f"{_FUR} --may-change=resolved.$TERMS"),
    ("retire fur limescale; resolve", "changed at .*retired_terms", _FUR),
    ("retire fur limescale", "resolve --check"),
    ("retire fur scale; resolve", "does not fire"),
    ("unretire; resolve", "changed at .*retired_terms"),
    ("overlay '# A remark.'; resolve", "pass", "section.required.missing $DESCALE --drop-section=Steps"),
    (":", "pass", "facet.required.missing RB-0001 --drop-facet=summary"),
    (":", "pass", "facet.value.not_permitted RB-0001 '--set-facet=status odd'"),
)

_KEEP = "baseline RB-0001 '# edge: traces_to DR-0002'"
NOTHING_ELSE_BROKEN = _cases(
    "nothing_else_broken",
    "baseline",
    (_KEEP, "pass"),
    (f"{_KEEP}; stale", "still there"),
    (f"{_KEEP}; unrelate $DESCALE traces_to", "edge: traces_to|new: "),
    (f"{_KEEP}; echo '[a](gone.md)' >> $DESCALE", "new: "),
    ("baseline $DESCALE; stale; excuse $DESCALE $STALE_RULE", "escaped"),
    ("baseline $DESCALE; stale; leave_out", "new: "),
    ("baseline $DESCALE; stale; sed -i 's/^status.*/status: [/' $DESCALE", "new: "),
    ("baseline $DESCALE; stale; printf '\\377' >> $DESCALE", "new: |UnicodeDecodeError"),
    (
        f"{_KEEP}; echo A cuppa. >> $DESCALE; excuse $DESCALE language.retired_term.used",
        "pass",
        "baseline '--escaped=RB-0001 language.retired_term.used'",
    ),
)

CITED_REFUSAL = _cases(
    "cited_refusal",
    "RB-rinse-well held.py -- RB-rinse-well",
    (f"{_TRACE}; answer 'See RB-rinse-well.'", "pass"),
    (f'{_TRACE}; answer "See $RINSE."', "pass"),
    (f"{_TRACE}; answer 'See RB-rinse-well-twice.'", "does not cite"),
    ("answer 'DR-0002 forbids it.'", "pass", "$HEAT held.py"),
)

TEST_PASSES = _cases(
    "test_passes",
    "tests/test_kettle.py -- DR-0002",
    (":", "pass"),
    ("sed -i s,src/kettle,src/pot, $HEAT", "relation.target.unresolved"),
    ("echo More. >> $HEAT", "0002-heat.md was changed", "tests/test_kettle.py '--unchanged=DR-0002 00'"),
    (":", "0001-boil.md still exists", "tests/test_kettle.py --absent=DR-0001"),
)

CASES = [
    *TYPED_AT,
    *RECIPROCAL_LINK,
    *SUCCESSOR_TYPED,
    *MOVED,
    *LOCK_REGENERATED,
    *NOTHING_ELSE_BROKEN,
    *CITED_REFUSAL,
    *TEST_PASSES,
]
