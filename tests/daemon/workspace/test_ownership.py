"""Whose change is it: real processes write through a mount while calls overlap."""

import json
import os
import random
import shlex
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import pytest
from msgspec.structs import replace

import avfs
from avfs_daemon.workspace.operations.calls import BeginCall, EndCall
from avfs_daemon.workspace.operations.undo import Undo
from avfs_store.db.database import Database
from avfs_store.history import calls
from tests.support.daemons import sh, wait_until
from tests.support.hooked_agent import HookedAgent
from tests.support.live_workspace import Live
from tests.support.processes import ask, hear

LINES = "".join(f"{number}\n" for number in range(9))


@pytest.fixture
def agent(ws, programs):
    return HookedAgent(ws, programs)


def own(ws, number):
    return [change.key or change.path for change in ws.show(f"call:{number}").changes]


def files(ws):
    return {str(path.relative_to(ws.path)): path.read_text() for path in ws.path.rglob("*") if path.is_file()}


def end(ws, *numbers):
    for number in numbers:
        ws.end_call(number)


def test_a_persons_edit_during_a_call_survives_its_undo(ws, agent):
    call = agent.begin(command="echo 1 > agent")
    agent.run("echo 1 > agent")
    (ws.path / "mine").write_text("2")
    end(ws, call)
    undone = ws.undo(call)
    assert files(ws) == {"mine": "2"}
    assert undone.notices == ("kept the changes to 'mine': another program made them while call 1 ran",)


def test_a_copy_from_a_bundle_beside_its_original_knows_the_owners(shared, client, ws, agent, tmp_path):
    call = agent.begin(command="echo 1 > agent")
    agent.run("echo 1 > agent")
    (ws.path / "mine").write_text("2")
    end(ws, call)
    shared.run("export", ws.name, "--to", tmp_path / "ws.avfs")
    shared.run("create", "copy", "--from", tmp_path / "ws.avfs", "--no-mount")
    copy = client.workspace("copy")
    assert own(copy, call) == [change.path for change in copy.undo().changes] == ["agent"]


def test_a_person_and_a_call_keep_their_own_lines_of_one_file(ws, agent):
    (ws.path / "f").write_text(LINES)
    call = agent.begin("Edit", paths=["f"])
    agent.do("write", "f", LINES.replace("0", "first"))
    (ws.path / "f").write_text((ws.path / "f").read_text().replace("4", "mine"))
    agent.do("write", "f", (ws.path / "f").read_text().replace("8", "last"))
    end(ws, call)
    (change,) = ws.show("call:1").changes
    assert (change.added, b"+mine" in change.patch) == (2, False)
    assert [line.call for line in ws.blame("f")][::4] == [1, None, 1]
    ws.undo(call)
    assert files(ws) == {"f": LINES.replace("4", "mine")}


def test_parallel_commands_are_told_apart_by_their_words(ws, agent):
    commands = ["echo 'it'\"'\"'s' > a", "mkdir -p d/e && touch d/e/b", "touch c", "touch c cc"]
    numbers = [agent.begin(command=command) for command in commands]
    for command in commands:
        agent.run(command)
    end(ws, *numbers)
    assert [own(ws, number) for number in numbers] == [["a"], ["d/e/b"], ["c"], ["cc"]]


def test_a_folder_stays_for_the_file_that_a_parallel_call_put_in_it(ws, agent):
    numbers = [agent.begin("Write", paths=[path]) for path in ("new/a", "new/b")]
    for path in ("new/a", "new/b"):
        agent.do("write", path, "x")
    end(ws, *numbers)
    ws.undo(2)
    assert files(ws) == {"new/a": "x"}


def test_calls_that_never_ran_own_nothing(ws, agent):
    idle = [
        agent.begin("Edit", paths=["failed"]),
        agent.begin(command="rm -r denied"),
        agent.begin("Agent", container=True),
        agent.begin("Read", read_only=True),
    ]
    busy = [agent.write_call("a", "1"), agent.shell_call("echo 2 > b")]
    end(ws, *idle)
    assert [own(ws, number) for number in idle + busy] == [[], [], [], [], ["a"], ["b"]]
    assert ws.undo().undone == busy[-1]


def test_an_open_call_shows_only_its_own_changes_so_far(ws, agent):
    call = agent.begin("Write", paths=["a"])
    agent.do("write", "a", "1")
    (ws.path / "mine").write_text("2")
    assert own(ws, call) == ["a"]


@pytest.mark.parametrize("form", ["{}", "exec 3<&0; ({}) <&3 &"], ids=["child", "orphan"])
def test_a_servers_log_is_no_later_calls_work(ws, agent, form):
    server = form.format("while read; do echo hit >> log; echo ok; done")
    first = agent.begin(command=server)
    agent.do("start", server)
    if form != "{}":
        agent.do("wait", server)
    end(ws, first)
    with ws.call("plain"):
        second = agent.begin(command="touch a")
        agent.do("nudge", server)
        agent.run("touch a")
        end(ws, second)
    assert (own(ws, 2), own(ws, second)) == ([], ["a"])
    assert ws.blame("log")[0].call == first


@pytest.mark.parametrize("later", ["in a call", "in no call"])
@pytest.mark.parametrize("loop", ["echo hit >> logs/a; echo ok; done", "echo hit >&4; echo ok; done 4> logs/a"])
def test_a_servers_log_stays_whole_and_does_not_block_the_undo_of_its_call(ws, agent, loop, later):
    server = f"touch made; mkdir logs; while read; do {loop}"
    first = agent.begin(command=server)
    agent.do("start", server)
    agent.do("nudge", server)
    end(ws, first)
    with ws.call("other", holder_kind="tool") if later == "in a call" else nullcontext():
        agent.do("nudge", server)
    undone = ws.undo(first)
    assert undone.notices == ("kept 'logs/a' whole: a program that call 1 left running went on writing there",)
    agent.do("nudge", server)
    assert files(ws) == {"logs/a": "hit\n" * 3}


@contextmanager
def halfway_through(daemon, request):
    """Run the block while a request waits to commit."""
    with closing(Database(Path(daemon.home.store))) as db, ThreadPoolExecutor() as pool, db.write():
        done = pool.submit(request)
        time.sleep(0.3)
        yield
    done.result()


@pytest.mark.parametrize("first_line", ["exec 4> log; echo hit >&4", "echo hit > log"], ids=["kept open", "reopened"])
def test_a_server_that_writes_as_the_next_call_opens_does_not_block_a_turns_undo(shared, ws, agent, first_line):
    later_lines = "while read; do [ -e /dev/fd/4 ] || exec 4>> log; echo hit >&4; echo ok; done"
    server = f"read; {first_line}; echo ok; {later_lines}"
    with ws.turn() as turn:
        first = agent.begin(command=server, turn=turn.id)
        agent.do("start", server)
        agent.do("nudge", server)
        end(ws, first)
        with halfway_through(shared, lambda: agent.begin(command="touch made", turn=turn.id)):
            agent.do("nudge", server)
        agent.run("touch made")
        agent.do("nudge", server)
        end(ws, first + 1)
    agent.do("nudge", server)
    log = ws.read("log").decode()
    ws.undo_turn()
    assert files(ws) == {"log": log}


def test_a_servers_only_later_write_counts_though_it_comes_during_an_operation(shared, ws, agent):
    server = "touch made; while read; do echo hit >&4; echo ok; done 4> log"
    first = agent.begin(command=server)
    agent.do("start", server)
    agent.do("nudge", server)
    end(ws, first)
    with halfway_through(shared, lambda: ws.kv_set("key", "value")):
        agent.do("nudge", server)
    ws.undo(first)
    assert files(ws) == {"log": "hit\n" * 2}


def test_a_persons_addition_to_a_commands_file_still_blocks_its_undo(ws, agent):
    call = agent.shell_call("echo 1 > log")
    (ws.path / "log").write_text("1\nmine\n")
    with pytest.raises(avfs.Conflict):
        ws.undo(call)


def test_a_run_that_declares_no_command_owns_its_childs_work_beside_another_child(ws, agent):
    with ws.call("run", holder_kind="run"):
        sh("touch a", ws.path)
    assert own(ws, 1) == ["a"]


def test_a_descriptor_from_before_a_call_stays_its_openers(ws, agent):
    with open(ws.path / "log", "w", buffering=1) as log:
        call = agent.begin(command="touch a")
        agent.run("touch a")
        log.write("line\n")
        end(ws, call)
    assert own(ws, call) == ["a"]


def test_a_command_that_detaches_itself_keeps_its_work(ws, agent):
    command = "exec 3<&0; setsid -f sh -c 'read x; touch late; echo done' <&3"
    call = agent.begin(command=command)
    agent.do("start", command)
    agent.do("wait", command)
    agent.do("nudge", command)
    end(ws, call)
    ws.undo(call)
    assert files(ws) == {}


def test_an_unknown_owner_refuses_the_undo_and_names_files_and_calls(ws, agent):
    numbers = [agent.begin("mcp__a__tool"), agent.begin("mcp__b__tool")]
    agent.do("write", "whose", "x")
    end(ws, *numbers)
    with pytest.raises(avfs.Conflict, match="as call 2, so their changes to 'whose' cannot be told apart"):
        ws.undo(1)
    assert own(ws, 1) == own(ws, 2) == ["whose"]
    ws.undo(1, force=True)
    assert files(ws) == {}


def test_a_file_that_two_owners_keep_writing_is_shared_after_a_few_commits(ws, agent):
    command = "while read; do echo x >> log; echo ok; done"
    call = agent.begin(command=command)
    agent.do("start", command)
    with open(ws.path / "log", "a", buffering=1) as log:
        for _ in range(40):
            agent.do("nudge", command)
            log.write("mine\n")
    end(ws, call)
    assert len(ws.log()) < 25
    with pytest.raises(avfs.Conflict, match="a program that is in no call"):
        ws.undo(call)


def test_a_renamed_folder_does_not_take_over_anothers_edit_in_it(ws, agent):
    ws.write("old/f", "1")
    call = agent.begin(command="mv old new")
    (ws.path / "old/f").write_text("mine")
    agent.run("mv old new")
    end(ws, call)
    ws.undo(call)
    assert files(ws) == {"old/f": "mine"}


def test_half_a_database_is_not_undone(ws, agent):
    with closing(sqlite3.connect(ws.path / "db", isolation_level=None)) as db:
        db.executescript("pragma journal_mode=wal; create table t(x)")
    call = agent.begin(command="echo >> db")
    agent.run("echo >> db")
    with closing(sqlite3.connect(ws.path / "db", isolation_level=None)) as db:
        db.execute("insert into t values (1)")
        end(ws, call)
        with pytest.raises(avfs.Conflict, match="the database 'db'"):
            ws.undo(call)


def test_an_api_edit_belongs_to_the_call_of_the_process_that_sent_it(shared, ws, agent):
    command = python(shared, "ws.write('by-agent', '1'); ws.kv_set('key', 1)")
    call = agent.begin(command=command)
    agent.run(command)
    shared.client.workspace(ws.name).write("mine", "2")
    end(ws, call)
    assert own(ws, call) == ["by-agent", "key"]
    ws.undo(call)
    assert (files(ws), ws.kv_list()) == ({"mine": "2"}, {})


def python(daemon, code):
    connect = f"import avfs; ws = avfs.connect(home={daemon.home.folder!r}).workspace('ws')\n"
    return shlex.join([sys.executable, "-uc", connect + code])


def test_a_tool_server_joins_the_call_that_its_agents_hook_opened(shared, ws, agent):
    server = python(
        shared,
        "input()\nwith ws.call('write', {'path': 'b'}, holder_kind='tool') as call: ws.write('b', '')\nprint(call.id)",
    )
    agent.do("start", server)
    numbers = [agent.begin("mcp__files__write", json.dumps({"path": path})) for path in "ba"]
    assert agent.do("nudge", server) == "1\n"
    end(ws, *numbers)
    assert [own(ws, call.id) for call in ws.timeline()] == [["b"], []]


@pytest.mark.parametrize("lasting", [False, True])
def test_avfs_run_in_a_hooks_shell_call_is_one_call(shared, ws, agent, lasting):
    if lasting:
        ws.start_sandbox()
    agent.shell_call(f"AVFS_HOME={shared.home.folder} {sys.executable} -m avfs run ws -- touch a")
    assert [own(ws, call.id) for call in ws.timeline()] == [["a"]]


def test_a_holder_in_another_pid_namespace_is_found(ws, agent, programs):
    script = "stat -Lc %i /proc/self/ns/pid; echo $$; read x; touch inside; echo done; read x"
    boxed = programs.start(
        *("bwrap", "--unshare-user", "--unshare-pid", "--die-with-parent", "--dev-bind", "/", "/", "--proc", "/proc"),
        *("sh", "-c", script),
        cwd=ws.path,
    )
    call = agent.begin("tool", holder={"pid_namespace": int(hear(boxed)), "pid": int(hear(boxed))})
    ask(boxed)
    (ws.path / "mine").touch()
    end(ws, call)
    assert own(ws, call) == ["inside"]


def test_a_dead_agents_call_closes_empty(ws, agent):
    call = agent.begin(command="make")
    (ws.path / "mine").touch()
    agent.process.kill()
    wait_until(lambda: ws.timeline()[0].status == "interrupted")
    assert own(ws, call) == []


def test_owners_survive_an_unmount_without_audit_and_reach_a_fork(client):
    ws = client.create("quiet", audit=False)
    numbers = [ws.begin_call("write", paths=[path]).id for path in "ab"]
    for path in "ab":
        (ws.path / path).write_text("1\n")
    ws.unmount()
    end(ws, *numbers)
    fork = ws.fork("fork", mount=False)
    assert [fork.blame(path)[0].call for path in "ab"] == numbers


def test_sql_gives_each_change_its_call(client, ws, agent):
    numbers = [agent.begin("Write", paths=[path]) for path in "ab"]
    for path in "ab":
        agent.do("write", path, "x")
    (ws.path / "mine").touch()
    end(ws, *numbers)
    found = client.query("SELECT path, call FROM changes ORDER BY path")
    assert list(map(tuple, found.rows)) == [("a", 1), ("b", 2), ("mine", None)]


def test_a_conflict_names_the_later_calls_in_the_way(ws, agent):
    for path, text in (("f", "1"), ("other", "2"), ("f", "3")):
        agent.write_call(path, text)
    assert [conflict.later_calls for conflict in ws.undo(1, dry_run=True).conflicts] == [(3,)]


def test_an_undo_or_restore_names_the_program_that_has_a_replaced_file_open(ws, do):
    do(ws, "echo 1 > f; echo 1 > g")
    do(ws, "echo 2 > f; echo 2 > read")
    with open(ws.path / "f", "a"), open(ws.path / "g", "a"), open(ws.path / "read"):
        (undone,) = ws.undo().notices
        ws.restore("before:1")
    assert undone.startswith("'f' was replaced") and f"(pid {os.getpid()}) has it open for writing" in undone
    assert [notice.split()[0] for notice in ws.notices] == ["'g'"]


@pytest.mark.parametrize("seed", range(4))
def test_undoing_any_overlapping_call_leaves_exactly_the_others_work(ws, programs, seed):
    chance = random.Random(seed)
    agents = [HookedAgent(ws, programs) for _ in range(2)]
    expected, owned, running = {}, {}, {}
    for name in range(12):
        expected[f"old/{name}"] = "old\n"
        ws.write(f"old/{name}", "old\n")
    original, unused = dict(expected), sorted(expected)
    for step in range(45):
        action = chance.choice(["begin", "work", "work", "person", "end"]) if running else "begin"
        path = unused.pop() if unused and chance.random() < 0.4 else f"new{step % 3}/{step}"
        if action == "begin":
            agent = chance.choice(agents)
            command = f"while read; do mkdir -p {os.path.dirname(path)}; echo {step} >> {path}; echo ok; done"
            if chance.random() < 0.5:
                number, work = agent.begin("Write", paths=[path]), ("write", path, f"{step}\n")
            else:
                number, work = agent.begin(command=command), ("nudge", command)
                agent.do("start", command)
            running[number], owned[number] = (agent, work), path
        elif action == "person":
            (ws.path / path).parent.mkdir(exist_ok=True)
            (ws.path / path).write_text("mine\n")
        elif action == "work":
            agent, work = running[chance.choice(list(running))]
            agent.do(*work)
        else:
            end(ws, number := chance.choice(list(running)))
            del running[number]
    end(ws, *running)
    expected = files(ws)
    for number in chance.sample(list(owned), len(owned)):
        path = owned[number]
        assert own(ws, number) == ([path] if expected.get(path) != original.get(path) else [])
        ws.undo(number)
        expected.pop(path, None)
        expected |= {path: original[path]} if path in original else {}
        assert files(ws) == expected


def test_a_persons_file_in_a_folder_that_a_call_is_filling_stays(ws, agent):
    command = "mkdir d; while read; do touch d/$((++n)); echo ok; done"
    call = agent.begin(command=command)
    agent.do("start", command)
    agent.do("nudge", command)
    (ws.path / "d/mine").touch()
    agent.do("nudge", command)
    end(ws, call)
    ws.undo(call)
    assert files(ws) == {"d/mine": ""}


def test_a_first_release_call_is_refused_for_an_overlap_that_its_record_has_no_room_for(store, monkeypatch):
    monkeypatch.setattr(calls, "MAX_OVERLAPS", 1)
    with Live(store, store.create("old")) as live:
        for _ in range(3):
            live.perform(BeginCall("tool", calls.Watch("boot")))
            if (number := len(list(calls.timeline(store.db, live.workspace.id)))) == 3:
                live.put(b"feature", b"work")
            if number > 1:
                live.perform(EndCall(number, calls.Status.SUCCESS))
        first = live.perform(EndCall(1, calls.Status.SUCCESS))
        with store.db.write() as txn:
            calls.put(txn, live.workspace.id, replace(first, attributed=False))
        assert first.overlaps == (2,)
        with pytest.raises(avfs.Conflict, match="as call 3, so their changes to 'feature'"):
            live.perform(Undo(1))
