"""Which paths a selection covers."""

from itertools import combinations

from avfs_store.tree.paths import Selection, is_within

PATHS = [b"", b"a", b"a b", b"a-b/c", b"a/b", b"a/b/c", b"a/bc", b"a0", b"ab", b"b/a"]


def test_a_selection_tells_a_folder_from_names_that_only_begin_alike():
    for selected in (*combinations(PATHS, 1), *combinations(PATHS, 3)):
        selection = Selection(selected)
        for path in PATHS:
            assert selection.includes(path) == any(is_within(path, one) for one in selected)
            assert selection.leads_through(path) == any(is_within(one, path) for one in selected)
