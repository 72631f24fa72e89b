// Run by tests/client/typescript, which gives it a daemon and puts `avfs` on PATH.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { createReadStream, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { Readable } from "node:stream";
import { beforeEach, test } from "node:test";

import * as avfs from "avfs";

const client = await avfs.connect();
const scratch = mkdtempSync(`${tmpdir()}/avfs-`);
process.on("exit", () => (sh(`chmod -R u+w ${scratch}`), rmSync(scratch, { recursive: true })));
beforeEach(() => process.chdir(mkdtempSync(`${scratch}/`)));

let made = 0;
const fresh = (options) => client.create(`files-${++made}`, { mount: false, ...options });
const sh = (command) => execSync(command, { shell: "bash", encoding: "latin1" });
const paths = async (ws, ...where) => (await ws.ls(...where)).map((entry) => entry.path);
/** All that a copy must keep, as find(1) sees it. */
const described = (folder) =>
  sh(`cd ${folder}; find . -mindepth 1 -printf '%p %y %m %Ts %l\\n' -type f -printf '%p %n %s\\n' -exec cksum {} + | sort`);
const TREE = `mkdir -p src/{empty,deep/er,locked}; cd src; echo a > deep/er/a; ln deep/er/a hard; ln -s nowhere link; echo x > $'\\xff'
  head -c 3000000 /dev/urandom > big; truncate -s 5M sparse; echo end >> sparse; install -m 750 /dev/null tool; echo b > locked/b
  chmod 555 locked; touch -h -d 2001-02-03 tool deep link; touch -d 1960-01-01 big`;

test("an edit applies all of its steps in order", async () => {
  const ws = await fresh();
  const big = randomBytes(3 << 20);
  const { commit } = await ws.edit(
    (edit) => {
      edit.write("a/one", "1", { mode: 0o600 });
      edit.write("big", Readable.from([big.subarray(0, 5), big.subarray(5)]));
      edit.write("old", "x");
      edit.move("a", "b");
      edit.mkdir("gone/deep");
      edit.delete("gone", { recursive: true });
      edit.symlink("link", "b/one");
      edit.link("hard", "big");
      edit.chmod("big", 0o755);
      edit.append("old", Readable.from(["y", "z"]));
      edit.setMtime("old", new Date(6000));
      edit.write("dated", "x", { mtime: new Date(5000) });
    },
    { message: "Lay out" },
  );
  const listed = (await ws.ls("", commit, { recursive: true })).map((it) => `${it.kind} ${it.path} ${it.mode.toString(8)}`);
  assert.deepEqual(listed, ["folder b 755", "file b/one 600", "file big 755", "file dated 644", "file hard 755", "symlink link 777", "file old 644"]);
  assert.ok(big.equals(await ws.read("hard")));
  assert.deepEqual((await ws.stat("dated")).mtime, new Date(5000));
  assert.deepEqual([String(await ws.read("old")), (await ws.stat("old")).mtime], ["xyz", new Date(6000)]);
  assert.equal((await ws.stat("link")).size, 1);
  assert.equal((await ws.stat("link", undefined, { followSymlinks: false })).target, "b/one");
});

test("an edit that fails in any way changes nothing", async () => {
  const ws = await fresh();
  await ws.write("kept", "1");
  const stale = await ws.stat("kept");
  await ws.write("kept", "2");
  const attempt = (more) => ws.edit((edit) => (edit.write("new", "x"), more(edit)));
  async function* broken() {
    yield randomBytes(2 << 20);
    throw new RangeError();
  }
  for (const state of [stale, "1", null]) await assert.rejects(attempt((edit) => edit.expect("kept", state)), { reason: "path_changed" });
  await assert.rejects(attempt((edit) => edit.expect("kept")), avfs.InvalidArgument);
  await assert.rejects(attempt((edit) => edit.write("more", 5)), /5 is neither text nor bytes/);
  await assert.rejects(attempt((edit) => edit.chmod(undefined, 0)), /undefined is neither text nor bytes/);
  await assert.rejects(attempt((edit) => edit.delete("missing")), { reason: "no_such_path" });
  await assert.rejects(attempt((edit) => edit.move("new", "kept", { replace: false })), avfs.AlreadyExists);
  await assert.rejects(attempt((edit) => edit.write("more", broken())), RangeError);
  await assert.rejects(attempt((edit) => edit.write("more", createReadStream("missing"))), { code: "ENOENT" });
  assert.deepEqual(await paths(ws), ["kept"]);
  let late;
  await attempt((edit) => (late = edit).expect("kept", "2"));
  assert.throws(() => late.delete("kept"), avfs.FailedPrecondition);
});

test("an edit can be a call of its own", async () => {
  const ws = await fresh();
  const { call } = await ws.edit((edit) => (edit.write("a", "1"), "done"), { tool: "write_file", input: { path: "a" } });
  const { tool, input, output } = await ws.getCall(call);
  assert.deepEqual([tool, input, output], ["write_file", { path: "a" }, "done"]);
});

test("a folder comes back the same from an upload, an import and a bundle", async () => {
  sh(TREE);
  const uploaded = await fresh();
  assert.deepEqual(await uploaded.upload("src"), { path: "src", entries: 13, size: 3000010 + (5 << 20), notices: [] });
  await uploaded.download("src", "downloaded");
  const imported = await fresh({ source: "src" });
  await imported.export("exported");
  const key = "a key of some length";
  await imported.export("whole.avfs", undefined, { key });
  await assert.rejects(fresh({ source: "whole.avfs" }), avfs.AvfsError);
  await (await fresh({ source: "whole.avfs", key })).export("unbundled");
  for (const copy of ["downloaded", "exported", "unbundled"]) assert.equal(described(copy), described("src"));
  assert.ok(statSync("exported/sparse").blocks < 100);
});

test("what is excluded is left out as git would, and so is a daemon's own folder", async () => {
  sh("mkdir -p src/{build,a/build,home/run,home/store}; cd src; touch x.log X.LOG keep.log a/y.log ... home/{run/daemon.lock,store/data.mdb}");
  const ws = await fresh({ source: "src", exclude: ["*.log", "!keep.log", "/build/"] });
  assert.deepEqual(await paths(ws, "", "head", { recursive: true }), ["...", "X.LOG", "a", "a/build", "keep.log"]);
  assert.match(ws.notices.join(), /home", which is the daemon's own folder/);
});

test("a file goes into a folder, and replaces another only by force", async () => {
  sh("echo new > note; mkdir out; echo mine > out/note");
  const ws = await fresh();
  assert.equal((await ws.upload("note", "docs/")).path, "docs/note");
  await assert.rejects(ws.download("docs/note", "out"), { reason: "path_exists" });
  await assert.rejects(ws.download("docs", "out", undefined, { force: true }), { reason: "path_exists" });
  await assert.rejects(ws.upload("missing"), avfs.NotFound);
  assert.equal(readFileSync("out/note", "utf8"), "mine\n");
  await ws.download("docs/note", "out", undefined, { force: true });
  assert.deepEqual([readdirSync("out"), readFileSync("out/note", "utf8")], [["note"], "new\n"]);
});

test("an export that would hold a secret leaves nothing behind", async () => {
  const ws = await fresh();
  await client.setSecret("EXPORTED", "a value to keep in");
  await ws.write("leak", "a value to keep in");
  for (const to of ["folder", "whole.avfs"]) await assert.rejects(ws.export(to), avfs.FailedPrecondition);
  assert.deepEqual(readdirSync("."), []);
  await ws.export("folder", undefined, { allowSecrets: true });
  assert.ok(existsSync("folder/leak"));
  assert.deepEqual((await client.secrets()).map((it) => it.name), ["EXPORTED"]);
  await client.deleteSecret("EXPORTED");
});

test("archives are read and written by the avfs command", async () => {
  sh("echo hello > a; tar czf in.tgz a");
  const ws = await fresh({ source: "in.tgz", labels: { from: "tar" }, ttlMs: 3_600_000, quota: 1 << 20 });
  const { labels, quota, expires, head } = await ws.info();
  assert.deepEqual([labels, quota, expires > new Date()], [{ from: "tar" }, 1 << 20, true]);
  assert.deepEqual(await ws.export("out.tar.gz"), { path: `${process.cwd()}/out.tar.gz`, format: "tar.gz", commit: head, notices: [] });
  assert.equal(sh("tar xOf out.tar.gz"), "hello\n");
  await assert.rejects(ws.export("out.tar.gz"), avfs.AlreadyExists);
});

test("a linked worktree gets a repository of its own", async () => {
  sh("git init -q main; cd main; git commit -q --allow-empty -m first; git worktree add -q ../linked");
  assert.equal((await (await fresh({ source: "linked" })).stat(".git")).kind, "folder");
});
