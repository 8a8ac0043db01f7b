from hypothesis import given, settings
from hypothesis import strategies as st

from harness.campaign.tree import File, difference, folders, overlay, tree_digest

paths = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)
files = st.builds(
    File, st.sampled_from([b"", b"x", b".."]), st.sampled_from(["file", "executable", "symlink"])
)
trees = st.dictionaries(paths, files, max_size=6).map(
    lambda tree: {path: file for path, file in tree.items() if path not in folders(tree)}
)
quick = settings(derandomize=True, deadline=None, max_examples=150)


@quick
@given(trees, trees)
def test_a_difference_laid_over_its_start_gives_its_end(before, after):
    assert overlay(before, difference(before, after)) == after
    assert (tree_digest(before) == tree_digest(after)) == (before == after)


@quick
@given(trees, trees)
def test_no_path_of_an_overlay_leads_through_a_file_or_a_link(below, above):
    result = overlay(below, above)
    assert not folders(result) & result.keys()
    assert above.items() <= result.items()
