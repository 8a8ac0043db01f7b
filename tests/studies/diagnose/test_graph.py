from harness.studies.diagnose.graph import Evidence, Graph, Question


def ask(key, text=None, *parts):
    return Question(key, text or f"Did {key} hold?", "It matters.", parts)


def said(answer, run="own", sessions=range(20)):
    return Evidence(run, answer, "", tuple(map(str, sessions)))


def two_branches():
    left, right = ask("left", None, ask("x"), ask("y")), ask("right", None, ask("z"), ask("w"))
    return Graph(ask("root", "Why so?", left, right))


def test_compound_duplicate_and_surplus_children_are_rejected():
    faulty = [ask("b", "Did it come and go?"), ask("c", "Is it? Was it?"), ask("d", "did X hold")]
    parts = [ask("x"), *faulty, ask("e", "Was `find and fix` used?"), *map(ask, "1234")]
    graph = Graph(ask("root", "Why so?", *parts))
    assert [child.id for child in graph.root.children] == [f"root/{key}" for key in "xe123"]
    assert [each.reason for each in graph.rejected] == ["compound", "compound", "duplicate", "too many"]


def test_one_child_is_no_split():
    assert not Graph(ask("root", "Why so?", ask("x"))).root.children


def test_splitting_again_reuses_the_nodes():
    graph = two_branches()
    before = list(map(id, graph.root.walk()))
    graph.split(graph.root)
    assert list(map(id, graph.root.walk())) == before


def test_an_answer_climbs_its_own_branch_and_only_all_answers_resolve_it():
    graph = two_branches()
    (left, right), (x, y, z, w) = graph.root.children, graph.leaves
    graph.answer(x, [said(True)])
    assert [node.status for node in (graph.root, left, right)] == ["provisional", "provisional", "unknown"]
    trust = left.confidence
    assert (trust.evidence, trust.completeness, trust.conclusion) == ("high", "partial", "medium")
    assert (graph.propagations[0].next_sibling, graph.propagations[0].ancestors) == (y.id, [left.id, "root"])
    graph.answer(y, [said(True)])
    graph.answer(z, [said(None)])
    assert [node.status for node in (graph.root, left, right)] == ["provisional", "resolved", "unknown"]
    graph.answer(z, [said(False)])
    graph.answer(w, [said(True)])
    assert (graph.root.status, graph.root.answer, graph.root.confidence.conclusion) == (
        "resolved",
        False,
        "high",
    )


def settled(*others, own=range(10)):
    graph = two_branches()
    for leaf in graph.leaves:
        graph.answer(leaf, [said(True, sessions=own), *others])
    return graph.root.confidence


def test_the_same_sessions_never_count_twice_and_fresh_ones_corroborate():
    assert settled().evidence == settled(said(True, "again", range(5, 15))).evidence == "medium"
    assert settled(said(True, "fresh", range(10, 20))).evidence == "high"
    twice = settled(said(True, "fresh", range(10, 20)), said(True, "copy", range(10, 20)))
    assert (twice.corroborating, twice.duplicate) == ({"fresh"}, {"copy"})


def test_a_conflict_caps_the_conclusion_and_leaves_the_evidence():
    trust = settled(said(False, "other", range(50, 70)), own=range(50))
    assert (trust.evidence, trust.completeness, trust.conclusion) == ("high", "complete", "medium")
