"""Several hosts on one remote: listing it, forking and merging across hosts, families, and named remotes."""

import shutil
from functools import partial
from pathlib import Path

import pytest

import avfs
from tests.support.daemons import Daemon, wait_until
from tests.support.scripted_bucket import ScriptedBucket, error
from tests.support.store import noise


def packs(place):
    return sorted(Path(place.url[7:], "packs").iterdir())


@pytest.fixture
def template(client, folder):
    """Pushed, with three calls that each write `step`, and the snapshot `green` after the first."""
    ws = client.create("template", mount=False, labels={"kind": "template"})
    ws.write("deep/down/big", noise(300_000, seed=folder.url))
    for step in "123":
        with ws.call("write"):
            ws.write("step", step)
        ws.snapshot(name="green" if step == "1" else None)
    ws.push(folder.url)
    return ws


def test_a_list_gives_each_workspaces_owner_labels_head_and_last_push(shared, template, other, folder):
    fork = other.fork_remote("template", "try", folder.url, mount=False, labels={"job": "x"}, lease=50)
    first, second = shared.json("bucket list", folder.url)
    assert (first["name"], first["head"], first["labels"]) == ("template", template.head, {"kind": "template"})
    assert (first["owned"], first["lease_end"], first["files"], first["calls"]) == (True, None, 2, 3)
    (listed,) = other.list_bucket(folder.url, {"job": "x"})
    assert (listed.name, listed.head, listed.owned, listed.forked_from) == ("try", fork.head, True, "template")
    assert listed.owner == fork.remote().owner and not second["owned"]
    assert 49 < (listed.lease_end - listed.pushed).total_seconds() < 70
    assert shared.run("bucket", "list", folder.url).stdout.splitlines()[1].split()[-2:] == ["held", "job=x"]


def test_a_fork_on_another_host_sends_only_what_is_new(template, other, folder):
    before = packs(folder)
    fork = other.fork_remote("template", "try", folder.url, mount=False)
    fork.write("deep/down/new", "mine")
    fork.push()
    assert sum(pack.stat().st_size for pack in packs(folder) if pack not in before) < 5000
    assert fork.read("deep/down/big") == template.read("deep/down/big")
    assert [commit.id for commit in fork.log()][1:] == [commit.id for commit in template.log()]
    assert fork.read("step", "green") == b"1" and not fork.timeline()


@pytest.mark.parametrize("selector", ["green", "head~1", "call:2", "before:3~1", "digits", "time"])
def test_a_fork_can_start_at_any_revision(template, other, folder, selector):
    middle = template.log()[1]
    selector = {"digits": middle.id[:10], "time": middle.time.isoformat()}.get(selector, selector)
    fork = other.fork_remote(f"template@{selector}", "try", folder.url, mount=False)
    assert fork.head == template.log(selector)[0].id and fork.read("step") == template.read("step", selector)
    assert not other.check_bucket(folder.url).problems


def test_a_fork_does_not_get_the_names_of_later_snapshots(template, other, folder):
    template.snapshot(name="later")
    template.push()
    fork = other.fork_remote("template@green", "try", folder.url, mount=False)
    with pytest.raises(avfs.NotFound):
        fork.read("step", "later")
    assert other.pull("copy", folder.url, remote_name="try", mount=False).read("step", "green") == b"1"


@pytest.mark.parametrize("revision", ["nobody", "template@nothing", "template@call:9", "template@turn:1"])
def test_a_fork_of_what_is_not_there_makes_nothing(template, other, folder, revision):
    with pytest.raises(avfs.NotFound):
        other.fork_remote(revision, "try", folder.url, mount=False)
    assert not other.list() and len(other.list_bucket(folder.url)) == 1


def test_forks_are_made_all_or_none_if_a_name_is_taken_in_the_remote(template, other, folder):
    with pytest.raises(avfs.AlreadyExists, match="already has a workspace 'template'") as refusal:
        other.fork_remote_many("template", ["free", "template"], folder.url, mount=False)
    assert refusal.value.hint == "choose another name", "it must not suggest deleting the parent"
    assert not other.list() and [each.name for each in other.list_bucket(folder.url)] == ["template"]
    assert other.fork_remote("template", "free", folder.url, mount=False).head == template.head


def test_a_retried_fork_is_the_same_fork(template, other, folder):
    made = [other.fork_remote("template", "try", folder.url, mount=False, request_id=folder.url) for _ in "12"]
    assert made[0].info().id == made[1].info().id


def test_a_local_fork_builds_on_what_its_parent_has_pushed(template, other, folder):
    template.write("unpushed", "by the parent")
    fork = template.fork("try", mount=False)
    assert fork.push(folder.url).size < 10_000
    assert other.pull("try", folder.url, mount=False).read("unpushed") == b"by the parent"


def test_a_fork_that_another_host_pushed_is_merged_at_home(shared, template, other, folder):
    fork = other.fork_remote("template", "try", folder.url, mount=False)
    fork.write("theirs", "1")
    fork.push()
    template.write("ours", "2")
    merge = ("merge", "try", "--remote", folder.url, "--into", "template")
    assert "theirs" in shared.run(*merge, "--dry-run").stdout and len(template.ls()) == 3
    shared.run(*merge)
    assert (template.read("theirs"), template.read("ours")) == (b"1", b"2")
    assert [each.name for each in shared.client.list()] == ["template"]


def test_a_merge_from_a_remote_reports_conflicts(template, other, folder):
    fork = other.fork_remote("template", "try", folder.url, mount=False)
    fork.write("step", "theirs")
    fork.push()
    template.write("step", "ours")
    with pytest.raises(avfs.Conflict) as refusal:
        template.merge_remote("try")
    assert [conflict.path for conflict in refusal.value.conflicts] == ["step"]


def test_a_merge_fetches_a_base_that_was_pruned_at_home(client, template, other, folder):
    fork = other.fork_remote("template", "try", folder.url, mount=False)
    fork.write("theirs", "1")
    fork.push()
    template.write("step", "4")
    template.snapshot()
    client.prune(keep=1, remote=True)
    client.gc()
    template.merge_remote("try")
    assert (template.read("theirs"), template.read("step")) == (b"1", b"4")


def scope_of(daemon, name):
    with avfs.connect(home=daemon.folder, token=daemon.client.create_token(name).secret) as scoped:
        return sorted(each.name for each in scoped.list())


@pytest.mark.parametrize("order", [("template", "kid", "grandkid"), ("grandkid", "template")])
def test_a_family_survives_a_move_in_any_order(template, _second_daemon, other, folder, order):
    kid = template.fork("kid", mount=False)
    for fork in (kid.fork("grandkid", mount=False), kid):
        fork.push(folder.url)
    for name in order:
        other.pull(name, folder.url, take_over=True, mount=False)
    assert scope_of(_second_daemon, "template") == sorted(order)
    assert scope_of(_second_daemon, "grandkid") == ["grandkid"]
    assert other.workspace("grandkid").info().forked_from == "kid"


def test_a_family_survives_a_template_that_is_deleted_and_pulled_again(shared, client, template, other, folder):
    client.delete("template", permanent=True)
    client.pull("template", folder.url, take_over=True, mount=False).push()
    other.fork_remote("template", "try", folder.url, mount=False)
    client.pull("try", folder.url, mount=False)
    assert scope_of(shared, "template") == ["template", "try"]


def test_an_admin_token_can_use_a_named_remote_but_no_url(template, folder):
    with Daemon() as host:
        Path(host.home.config).parent.mkdir(parents=True, exist_ok=True)
        Path(host.home.config).write_text(f'[remotes.fleet]\nurl = "{folder.url}"\n')
        with avfs.connect(home=host.folder, token=host.client.create_token(admin=True).secret) as admin:
            fork = admin.fork_remote("template", "try", "fleet", mount=False)
            fork.write("a", "1")
            assert fork.push().head == admin.list_bucket("fleet")[1].head
            with pytest.raises(avfs.PermissionDenied):
                admin.list_bucket(folder.url)
            with pytest.raises(avfs.InvalidArgument, match="from the config"):
                admin.list_bucket("fleet", options={"endpoint": "http://127.0.0.1:9"})
        agent = avfs.connect(home=host.folder, token=host.client.create_token("try").secret)
        with agent, pytest.raises(avfs.PermissionDenied, match="admin token"):
            agent.workspace("try").push("fleet", remote_name="elsewhere")


def test_a_first_pull_does_not_read_a_pointer_for_each_push(client, other, folder):
    ws = client.create("ws", mount=False)
    for number in range(20):
        with ws.call("write", {"number": number}):
            ws.write("f", str(number))
        ws.push(folder.url)
    for pointer in sorted(Path(folder.url[7:], "workspaces/ws").glob("0*"))[:-1]:
        pointer.unlink()
    pulled = other.pull("ws", folder.url, mount=False)
    assert pulled.timeline() == ws.timeline() and pulled.read("f", "call:3") == b"2"


def test_a_live_lease_keeps_others_out_until_it_lapses(daemon, other, folder):
    ws = daemon.client.create("ws", mount=False)
    ws.push(folder.url, sync=True, lease=2)
    first_end = other.list_bucket(folder.url)[0].lease_end
    wait_until(lambda: other.list_bucket(folder.url)[0].lease_end > first_end)
    ws.push(lease=600)
    for refused in (
        lambda: other.pull("ws", folder.url, if_lapsed=True),
        lambda: other.delete_from_bucket(folder.url, "ws"),
    ):
        with pytest.raises(avfs.Conflict, match="lease"):
            refused()
    assert not other.list()
    ws.push(lease=1)
    daemon.stop()
    standby = other.pull("ws", folder.url, standby=True, mount=False)
    wait_until(lambda: standby.remote().owned)
    assert (standby.remote().sync, standby.remote().lease) == (True, 1)
    with pytest.raises(avfs.FailedPrecondition, match="kept as the fork") as refusal, ws.call("late"):
        ws.write("late", "work")
    assert refusal.value.reason == "not_pushed"


def test_a_standby_follows_its_owner(template, other, folder):
    template.push(lease=4, auto=True)
    standby = other.pull("template", folder.url, standby=True, mount=False)
    template.write("new", "1")
    head = template.snapshot()
    wait_until(lambda: standby.head == head)
    other.pull("template", standby=False)
    assert not standby.remote().standby


def test_a_workspace_without_a_lease_never_lapses(template, other, folder):
    assert "keeps no lease" in other.pull("template", folder.url, standby=True, mount=False).notices[0]
    with pytest.raises(avfs.Conflict, match="keeps no lease"):
        other.pull("template", if_lapsed=True)


def test_taking_over_needs_no_lapse(template, other, folder):
    template.push(lease=600)
    assert other.pull("template", folder.url, take_over=True, mount=False).remote().owned


@pytest.mark.parametrize("change", ["snapshot", "call", "edit", "undo", "restore"])
def test_with_sync_a_change_returns_only_once_it_is_pushed(template, other, folder, change):
    template.push(sync=True)
    template.write("new", "1")
    if change == "call":
        template.end_call(template.begin_call("tool").id)
    elif change == "edit":
        with template.edit(message="With a commit of its own") as edit:
            edit.write("more", b"2")
    else:
        {"snapshot": template.snapshot, "undo": template.undo, "restore": lambda: template.restore("green")}[change]()
    (listed,) = other.list_bucket(folder.url)
    assert (listed.head, listed.calls) == (template.head, template.info().calls)


def test_with_sync_a_failed_push_is_an_error_and_a_retry_only_pushes(template, folder, tmp_path):
    template.push(sync=True)
    shutil.move(tmp_path / "remote", tmp_path / "away")
    template.write("new", "1")
    with pytest.raises(avfs.FailedPrecondition, match="stored on this host, but has not been pushed"):
        template.snapshot(request_id=folder.url)
    stored = template.head
    shutil.move(tmp_path / "away", tmp_path / "remote")
    assert template.snapshot(request_id=folder.url) == stored == template.remote().head
    shutil.move(tmp_path / "remote", tmp_path / "away")
    with pytest.raises(avfs.Error):
        template.push(sync=False)
    template.write("new", "2")
    assert template.snapshot() != stored


@pytest.mark.parametrize("settings", [{"lease": 0.5}, {"lease": 90_000}, {"sync": True, "auto": False}])
def test_impossible_settings_are_refused(template, settings):
    with pytest.raises(avfs.InvalidArgument):
        template.push(**settings)


def test_repeating_a_fork_finishes_it_if_the_remote_failed_as_it_was_confirmed(client, other):
    def fail_from_the_confirmation_on(request):
        if request.command == "PUT" and request.path.endswith("try/0000000000000002"):
            request.usual()
            bucket.script = lambda _: error(403)
            return error(403)
        return None

    url = "s3://bucket/failing-fork"
    with ScriptedBucket() as bucket:
        client.create("template", mount=False).push(url, options=bucket.options())
        fork = partial(other.fork_remote, "template", "try", url, options=bucket.options(), mount=False, sync=True)
        bucket.script = fail_from_the_confirmation_on
        with pytest.raises(avfs.FailedPrecondition, match="may not be in the remote"):
            fork()
        bucket.script = lambda _: None
        remote = fork().remote()
        assert remote.owned and remote.sync and remote.up_to_date


def test_a_standby_that_took_over_follows_again_once_the_workspace_is_taken_back(client, template, daemon, folder):
    standby = daemon.client.pull("template", folder.url, take_over=True, standby=True, mount=False)
    daemon.stop()
    client.pull("template", take_over=True)
    template.write("new", "1")
    head = template.push().head
    wait_until(lambda: standby.head == head)
    assert not standby.remote().owned


def test_an_undeleted_workspace_has_its_lease_renewed_again(daemon, folder):
    ws, hosts = daemon.client.create("ws", mount=False), Path(folder.url[7:], "hosts")
    ws.push(folder.url, lease=1)
    wait_until(hosts.exists)
    ws.delete()
    wait_until(lambda: not hosts.exists())
    daemon.client.undelete("ws")
    wait_until(hosts.exists)


def test_with_sync_a_retry_does_not_acknowledge_work_that_a_pull_has_displaced(client, template, other, folder):
    template.push(sync=True)
    theirs = other.pull("template", folder.url, take_over=True, mount=False)
    theirs.write("theirs", "1")
    theirs.push()
    template.write("ours", "1")
    for _ in range(2):
        with pytest.raises(avfs.FailedPrecondition) as refusal:
            template.snapshot(request_id=folder.url)
        assert refusal.value.reason == "not_pushed"
        client.pull("template")


def test_a_push_that_expects_another_head_turns_nothing_off(template):
    template.push(sync=True)
    with pytest.raises(avfs.Conflict):
        template.push(auto=False, if_head=template.log()[1].id)
    assert template.remote().auto and template.remote().sync


def test_a_push_that_is_refused_another_name_is_no_failure_of_the_workspaces_own(template, other, folder):
    other.create("taken", mount=False).push(folder.url)
    with pytest.raises(avfs.Conflict):
        template.push(folder.url, remote_name="taken")
    assert template.remote().error is None


def test_a_workspace_that_was_deleted_from_its_remote_is_shown_with_no_owner(shared, template, other, folder):
    other.delete_from_bucket(folder.url, "template")
    with pytest.raises(avfs.Conflict, match="has been deleted"):
        template.push()
    assert "no host owns it" in shared.run("status", "template").stderr


@pytest.mark.parametrize("end", ["delete", "stop"])
def test_a_pending_automatic_push_is_made_before_a_delete_or_a_stop(daemon, other, folder, end):
    ws = daemon.client.create("ws", mount=False)
    ws.push(folder.url, auto=True)
    ws.write("last", "work")
    head = ws.snapshot()
    {"delete": ws.delete, "stop": daemon.stop}[end]()
    assert other.list_bucket(folder.url)[0].head == head


def test_a_delete_says_that_the_last_automatic_push_was_not_made(shared, template, tmp_path):
    template.push(auto=True)
    shutil.move(tmp_path / "remote", tmp_path / "away")
    template.write("last", "work")
    template.snapshot()
    assert "push was not made for template" in shared.run("delete", "template", "--permanent").stderr
