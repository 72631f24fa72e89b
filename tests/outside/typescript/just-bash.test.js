// Run by test_node_frameworks.py, in a project that has the packed SDK and just-bash.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { test } from "node:test";

import { connect } from "avfs";
import { WorkspaceBash, WorkspaceFs } from "avfs/just-bash";
import { Bash } from "just-bash";

const client = await connect();
let made = 0;
const fresh = (options) => client.create(`ws-${++made}`, { mount: false, ...options });
const realBash = (script, cwd) => spawnSync("bash", ["-c", script], { cwd, encoding: "utf8", env: { PATH: process.env.PATH, LC_ALL: "C.UTF-8" } });
const tree = (folder) => realBash("find . -mindepth 1 -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort", folder).stdout;

// Each runs in just-bash on a workspace and in the real bash on the disk, and must print and leave the same.
const SCRIPTS = {
  redirections: "echo one > a; echo two >> a; echo new >> b; : > empty; cat a b > c; wc -l < c; echo gone > /dev/null; tee d < a",
  text: "echo 'häßlich 日本' > 'a b é'; cat 'a b é'; wc -c < 'a b é'; sed -i s/日本/x/ 'a b é'; grep -rl x *",
  bytes: "echo /wCAAQ== | base64 -d > raw; cat raw raw >> twice; base64 twice; cp raw copy; gzip copy; gunzip copy.gz; md5sum copy",
  folders: "mkdir -p a/b/c; mkdir a || echo exists; mkdir x/y || echo no parent; rmdir a || echo full; rmdir a/b/c; cd a; touch b/f; ls b; ls ..",
  patterns: "mkdir -p src/deep; touch src/{a,b}.js src/deep/c.js src/.hidden; echo src/*.js */*/*.js; find . -name '*.js' | sort; ls -A src",
  copies: "mkdir -p a/b; echo 1 > a/b/f; chmod 755 a/b/f; cp -r a z; cp a y || echo folder; cp a/b/f g; cp g a; cp missing h || echo missing",
  moves: "mkdir -p a/b d; echo 1 > a/b/f; echo 2 > g; mv g a/b/f; mv a d; mv d d/a/in || echo itself; mv missing x || echo missing; cat d/a/b/f",
  removals: "mkdir -p a/b; touch a/b/f g; rm a || echo folder; rm nope || echo missing; rm -f nope; rm g; rm -r a/b; test -e g || echo gone",
  symlinks: `mkdir d; echo 1 > d/f; ln -s d l; ln -s f d/m; ln -s nowhere broken; echo 2 >> l/m; cat d/f; readlink l; ln -s x l/f || echo exists
    test -L broken && ! test -e broken && echo broken; (cd l; basename "$(pwd -P)"); ls l/; ln -s loop loop; cat loop || echo loop; rm -r l`,
  "appends through symlinks": `mkdir -p d/e; ln -s d/e l; ln -s ../new d/e/m; echo 1 >> l/m; echo 2 >> l/m; cat d/new; readlink l/m
    ln -s loop loop; (echo 1 >> loop) || echo loop; (echo 1 >> l) || echo folder; ln -s d/new/x under; (echo 1 >> under) || echo file`,
  links: "echo 1 > a; ln a b; echo 2 >> a; ln a b || echo exists; cat b; cp a b || echo same; rm a; cat b",
  modes: "echo 'echo ran' > s; chmod 750 s; ./s; echo 'echo again' >> s; stat -c '%a %s' s; bash s",
  times: "echo 1 > old; echo 2 > new; touch -d 2001-02-03 old; test old -ot new && echo older; cat old; mkdir d; touch -d 2000-01-01 d; test d -ot old && echo d",
  failures: "mkdir d; touch f; cat d || echo folder; (echo x > d) || echo folder; cat f/x || echo file; cd f || echo file; ls nope || echo missing",
  archives: "mkdir -p a/b; echo 1 > a/b/f; tar czf /tmp/a$$.tgz a; mkdir out; tar xzf /tmp/a$$.tgz -C out; rm /tmp/a$$.tgz; diff a/b/f out/a/b/f",
};

for (const [name, script] of Object.entries(SCRIPTS)) {
  test(`as in the real bash: ${name}`, async () => {
    const ws = await fresh();
    mkdirSync(name);
    const [ours, theirs] = [await new WorkspaceBash(ws).exec(script), realBash(script, name)];
    assert.deepEqual([ours.stdout, ours.exitCode], [theirs.stdout, theirs.status], ours.stderr + ours.stdout);
    await ws.export(`${name}-exported`);
    assert.equal(tree(`${name}-exported`), tree(name));
  });
}

test("scripts that run at once are one call each, with their own changes", async () => {
  const ws = await fresh();
  const bash = new WorkspaceBash(ws);
  const scripts = ["bash -c 'echo 1 > a'; sleep 0.2; echo 2 | xargs touch", "echo 1 > b; exit 3"];
  await Promise.all(scripts.map((script) => bash.exec(script)));
  const calls = (await ws.timeline()).sort((a, b) => a.input.command.localeCompare(b.input.command));
  assert.deepEqual(calls.map((call) => [call.input.command, call.status]), [[scripts[0], "success"], [scripts[1], "error"]]);
  await ws.undo(calls[0].id);
  assert.deepEqual((await ws.ls()).map((entry) => entry.path), ["b"]);
});

test("appends that race lose nothing", async () => {
  const fs = new WorkspaceFs(await fresh());
  await Promise.all([..."abcde"].map((letter) => fs.appendFile("/log", letter)));
  assert.equal([...(await fs.readFile("/log"))].sort().join(""), "abcde");
});

test("appends that race through symlinks to a new file lose nothing", async () => {
  const ws = await fresh();
  await new WorkspaceBash(ws).exec("mkdir d; ln -s ../file d/link; ln -s d/link log");
  const fs = new WorkspaceFs(ws);
  await Promise.all([..."abcdef"].map((letter, n) => fs.appendFile(["/log", "/d/link", "/file"][n % 3], letter)));
  assert.equal([...(await fs.readFile("/file"))].sort().join(""), "abcdef");
});

test("an append or a touch does not empty a file that another shell is rewriting", async () => {
  const ws = await fresh();
  const [one, other] = [new WorkspaceBash(ws), new WorkspaceBash(ws)];
  await one.exec("printf keep > x");
  for (let round = 0; round < 20; round++) {
    await Promise.all([one.exec(round % 2 ? "touch x" : "printf a >> x"), other.exec(`sleep ${round / 1000}; printf keep > x`)]);
    assert.match(String(await ws.read("x")), /^keepa?$/);
  }
});

test("a time is set behind a symlink, and not on a missing file", async () => {
  const ws = await fresh();
  await new WorkspaceBash(ws).exec("echo 1 > f; ln -s f link; ln -s nowhere broken");
  const [fs, time] = [new WorkspaceFs(ws), new Date("2001-02-03")];
  await fs.utimes("/link", time, time);
  assert.deepEqual([(await fs.stat("/f")).mtime, await fs.readlink("/link")], [time, "f"]);
  await assert.rejects(fs.utimes("/f", time, new Date("2300-01-01")), /1677 to 2262/);
  for (const path of ["/missing", "/broken"]) await assert.rejects(fs.utimes(path, time, time), /ENOENT/);
});

test("a symlink to an absolute path in the workspace works in any copy of it", async () => {
  const ws = await fresh();
  assert.equal((await new WorkspaceBash(ws).exec("mkdir d; echo 1 > f; ln -s $PWD/f d/link; cat d/link")).stdout, "1\n");
  assert.equal((await new WorkspaceBash(ws).exec("mkdir d/e; ln -s d/e l; ln -s $PWD/f l/link; cat l/link")).stdout, "1\n");
  assert.equal(String(await ws.read("d/link")), "1\n");
});

test("a name is created exclusively only once", async () => {
  const fs = new WorkspaceFs(await fresh());
  await fs.createExclusive("/private", { mode: 0o600 });
  await assert.rejects(fs.createExclusive("/private", { mode: 0o600 }), /EEXIST/);
  await assert.rejects(fs.createExclusive("/no/parent", { mode: 0o700, directory: true }), /ENOENT/);
  assert.equal((await fs.stat("/private")).mode, 0o600);
});

test("an old revision can be read and not changed", async () => {
  const ws = await fresh();
  await ws.write("a", "old\n");
  const revision = await ws.snapshot();
  await ws.write("a", "new\n");
  const bash = new Bash({ fs: new WorkspaceFs(ws, { revision }), cwd: "/" });
  const { stdout, stderr } = await bash.exec("cat a; rm a");
  assert.deepEqual([stdout, /read-only/i.test(stderr), String(await ws.read("a"))], ["old\n", true, "new\n"]);
});

test("a file that is larger than a message is copied", async () => {
  const ws = await fresh();
  await ws.write("d/big", Buffer.alloc(5 << 20, "x"));
  assert.equal((await new WorkspaceBash(ws).exec("cp -r d e; wc -c < e/big")).stdout, `${5 << 20}\n`);
});
