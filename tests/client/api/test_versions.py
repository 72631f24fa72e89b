"""A change with `if_version` acts on the state that its caller saw, or not at all."""

import pytest

import avfs

CHANGES = {
    "snapshot": lambda ws, version: ws.snapshot(if_version=version),
    "restore": lambda ws, version: ws.restore("before:1", if_version=version),
    "fork": lambda ws, version: ws.fork("new", mount=False, if_version=version),
    "fork of a commit": lambda ws, version: ws.fork("old", revision="head", mount=False, if_version=version),
    "merge": lambda ws, version: ws.merge("other@head", if_version=version),
    "undo": lambda ws, version: ws.undo(1, if_version=version),
    "undo of a turn": lambda ws, version: ws.undo_turn(2, if_version=version),
}


def refused(change, *arguments, **options):
    with pytest.raises(avfs.Conflict) as caught:
        change(*arguments, **options)
    return caught.value.reason == "version_changed"


def test_a_write_that_no_save_has_taken_stops_each_change(ws):
    ws.fork("other", mount=False)
    for name in "ab":
        with ws.turn(name), ws.call("Write", name):
            ws.write(name, name)
    for name, change in sorted(CHANGES.items(), key=lambda pair: pair[0] == "restore"):
        version, head = ws.version(), ws.head
        (ws.path / "unseen").write_text(name)
        assert refused(change, ws, version) and ws.head == head, name
        change(ws, ws.version())


def test_a_new_workspace_with_the_same_name_and_head_has_another_version(client):
    parent = client.create("parent", mount=False)
    fork = parent.fork("fork", mount=False)
    version, head = fork.version(), fork.head
    fork.delete()
    assert parent.fork("fork", mount=False).head == head
    assert refused(fork.snapshot, if_version=version)


def test_a_merge_checks_its_live_source_but_not_again_in_a_retry(ws, client):
    target = ws.fork("target", mount=False)
    (ws.path / "a").write_text("seen")
    version = ws.version()
    (ws.path / "b").write_text("unseen")
    assert refused(target.merge, ws, if_source_version=version) and target.ls() == []
    guard = {"if_source_version": ws.version(), "if_version": target.version(), "request_id": target.info().id}
    assert target.merge(ws, **guard).after == target.merge(ws, **guard).after == target.head


def test_an_apply_checks_the_workspace_and_the_folder(client, tmp_path):
    (tmp_path / "a").write_text("1\n2\n3\n4\n")
    ws = client.create("ws", tmp_path, mount=False)
    ws.write("a", "one\n2\n3\n4\n")
    version, folder = ws.version(), ws.apply(dry_run=True).folder_version
    (tmp_path / "a").write_text("1\n2\n3\nfour\n")
    assert refused(ws.apply, if_version=version, if_folder_version=folder)
    folder = ws.apply(dry_run=True).folder_version
    ws.write("b", "unseen")
    assert refused(ws.apply, if_version=version, if_folder_version=folder)
    ws.apply(if_version=ws.version(), if_folder_version=folder)
    assert (tmp_path / "a").read_text() == "one\n2\n3\nfour\n"


@pytest.mark.parametrize("version", ["", "head"])
def test_a_malformed_version_is_no_way_around_the_check(client, version):
    with pytest.raises(avfs.InvalidArgument, match="version"):
        client.create("ws", mount=False).snapshot(if_version=version)


def test_a_merge_that_was_taken_back_names_the_base_that_redoes_it(client):
    ws = client.create("ws", mount=False)
    fork = ws.fork("fork", mount=False)
    fork.write("a", "work")
    ws.restore(ws.merge(fork).before)
    ws.merge(fork, base=ws.merge(fork, dry_run=True).redo_base)
    assert ws.read("a") == b"work" and ws.merge(fork, dry_run=True).redo_base is None


def test_forks_commits_and_blame_name_their_workspace_by_id(client):
    parent = client.create("parent", mount=False)
    parent.write("a", "1\n")
    fork, old = parent.fork("fork", mount=False), parent.info().id
    parent.delete(force=True)
    client.create("parent", mount=False)
    assert fork.info().parent_id == fork.log()[0].workspace_id == fork.blame("a")[0].workspace_id == old
