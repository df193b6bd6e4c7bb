"""The order in which sessions are listed."""

from covey.dashboard.tree import branches, matching
from covey.records.journal import Row


def row(name, parent=None, status=None):
    return Row(0, name, parent, None, name.upper(), "1", "", "plan", "", "", 0, 0, b"", status)


ROWS = [row("leaf", "b"), row("b", "root"), row("root"), row("a", "root", "ok"), row("stray", "unlisted")]


def test_children_follow_their_parent_with_those_that_ended_last():
    listed = [(branch.row.id, branch.depth, branch.children) for branch in branches(ROWS)]
    assert listed == [("root", 0, 2), ("b", 1, 1), ("leaf", 2, 0), ("a", 1, 0), ("stray", 0, 0)]


def test_a_folded_session_hides_its_descendants():
    assert [branch.row.id for branch in branches(ROWS, {"root"})] == ["root", "stray"]


def test_a_search_keeps_the_ancestors_of_what_it_finds():
    assert [found.id for found in matching(ROWS, {"leaf": "queued"}, "Queued")] == ["leaf", "b", "root"]
