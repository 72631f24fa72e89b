/** One workspace: its files, history, calls and commands. A method with more than a request to it has a module of its own. */

import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import * as audit from "./audit.js";
import { beginRequest, type CallOptions, endRequest, logged, type OpenCall } from "./calls.js";
import { edit, type Edit, type Edited, type EditOptions } from "./edits.js";
import { type Entry, entryFrom, type Stat } from "./entries.js";
import { FailedPrecondition, InvalidArgument } from "./errors.js";
import { type Exported, type ExportOptions, exportTo } from "./exports.js";
import { Calls, CallStatus as Status } from "./generated/avfs_proto/v1/calls_pb.js";
import { Files } from "./generated/avfs_proto/v1/files_pb.js";
import { History } from "./generated/avfs_proto/v1/history_pb.js";
import { Journals } from "./generated/avfs_proto/v1/journals_pb.js";
import { Keys } from "./generated/avfs_proto/v1/keys_pb.js";
import { Merges, Resolution } from "./generated/avfs_proto/v1/merges_pb.js";
import { Sandboxes } from "./generated/avfs_proto/v1/sandboxes_pb.js";
import { Turns } from "./generated/avfs_proto/v1/turns_pb.js";
import { Workspaces } from "./generated/avfs_proto/v1/workspaces_pb.js";
import { KeyValues } from "./keys.js";
import { type ForwardedPort, forwardPort } from "./ports.js";
import type { Process } from "./processes.js";
import type { Call, CallStatus, Change, Commit, Merged, WorkspaceInfo } from "./records.js";
import { callFrom, changesFrom, commitFrom, infoFrom, mergedFrom } from "./records.js";
import * as runs from "./runs.js";
import * as sandboxes from "./sandboxes.js";
import { type Copied, download, upload, type UploadOptions } from "./transfers.js";
import type { StreamOptions, Transport } from "./transport.js";
import * as turns from "./turns.js";
import type { Detail, Guard, Path, Revision } from "./wire.js";
import * as wire from "./wire.js";

export interface PlacementOptions extends Guard {
  /** With false it is left unmounted. */
  mount?: boolean;
  /** Where to mount it. */
  at?: string;
  labels?: Record<string, string>;
}

export interface ForkOptions extends PlacementOptions {
  /** By default the live state. */
  revision?: Revision;
  /** The fork is deleted after this long, even if it is in use. By default it stays. */
  ttlMs?: number;
  /** The most bytes that its live files may hold; 0 for no limit. By default the parent's. */
  quota?: number;
}

export interface DiffOptions {
  paths?: Path[];
  exclude?: string[];
  /** By default "patch". */
  detail?: Detail;
  /** Give each opaque or git-ignored folder as one change. */
  fold?: boolean;
}

interface ReportOptions extends Guard, Pick<DiffOptions, "fold"> {
  /** Change nothing, and return conflicts in place of throwing them. */
  dryRun?: boolean;
  /** By default "patch" in a dry run, and otherwise "paths". */
  detail?: Detail;
}

export interface MergeOptions extends ReportOptions {
  base?: Revision;
  resolve?: keyof typeof RESOLUTIONS;
}

const RESOLUTIONS = { ours: Resolution.OURS, theirs: Resolution.THEIRS, markers: Resolution.MARKERS };
const STATUSES = { pending: Status.PENDING, success: Status.SUCCESS, error: Status.ERROR, interrupted: Status.INTERRUPTED };
const { PIECE_BYTES } = wire;

export function placed(options: PlacementOptions) {
  const placement = { noMount: options.mount === false, at: options.at && resolve(options.at) };
  return { placement, labels: options.labels, guard: wire.guard(options) };
}

export class Workspace {
  readonly kv: KeyValues;
  readonly #transport: Transport;

  constructor(
    transport: Transport,
    readonly name: string,
    /** What the fork, or the latest mount, snapshot, restore or call, warned of, such as a secret in a file. */
    public notices: readonly string[] = [],
  ) {
    this.#transport = transport;
    this.kv = new KeyValues(transport.service(Keys), name);
  }

  /** Where it is mounted on the daemon's host. An idle workspace is mounted again, and a slow mount gets a minute. */
  async path(): Promise<string> {
    const deadline = Date.now() + 60_000;
    let info = await this.#info();
    while (info.mounting && Date.now() < deadline) {
      await sleep(100);
      info = await this.#info();
    }
    const { path, idle, mountError } = info;
    if (idle) return this.mount();
    if (path) return path;
    throw new FailedPrecondition(`workspace '${this.name}' is not mounted`, mountError || "call mount()", "not_mounted");
  }

  async head(): Promise<string> {
    return (await this.#info()).head;
  }

  async info(): Promise<WorkspaceInfo> {
    return infoFrom(await this.#info());
  }

  /** Has the workspace deleted after this long from now, even if it is in use. With null it stays. */
  async expire(ttlMs: number | null, options: Guard = {}): Promise<void> {
    const ttl = ttlMs === null ? undefined : wire.duration("ttlMs", ttlMs ?? NaN);
    await this.#transport.service(Workspaces).setExpiry({ workspaces: [this.name], ttl, guard: wire.guard(options) });
  }

  async mount(at?: string): Promise<string> {
    const request = { workspace: this.name, at: at && resolve(at) };
    return this.#noted(await this.#transport.service(Workspaces).mount(request)).workspace!.path;
  }

  async unmount({ force = false } = {}): Promise<void> {
    await this.#transport.service(Workspaces).unmount({ workspace: this.name, force });
  }

  /** `permanent` keeps nothing for `undelete`. */
  async delete(options: Guard & { force?: boolean; permanent?: boolean } = {}): Promise<void> {
    const request = { workspaces: [this.name], force: options.force, permanent: options.permanent, guard: wire.guard(options) };
    await this.#transport.service(Workspaces).delete(request);
  }

  async fork(name: string, options: ForkOptions = {}): Promise<Workspace> {
    return (await this.forkMany([name], options))[0]!;
  }

  /** Makes all of the forks, or none. */
  async forkMany(names: string[], options: ForkOptions = {}): Promise<Workspace[]> {
    const request = {
      revision: this.#revision(options.revision),
      names,
      ttl: wire.duration("ttlMs", options.ttlMs),
      quota: options.quota === undefined ? undefined : wire.count("quota", options.quota),
      ...placed(options),
    };
    const { workspaces, notices } = await this.#transport.service(Workspaces).fork(request);
    return workspaces.map(({ name }) => new Workspace(this.#transport, name, notices));
  }

  /** Adds the live state to history, and gives the commit's id. */
  async snapshot(message = "", options: Guard & { name?: string } = {}): Promise<string> {
    const request = { workspace: this.name, message, name: options.name, guard: wire.guard(options) };
    return this.#noted(await this.#transport.service(History).snapshot(request)).commit;
  }

  /** Gives the commit that holds the state before. */
  async restore(revision: Revision, options: Guard & { paths?: Path[] } = {}): Promise<string> {
    const full = this.#revision(revision);
    // The daemon changes the workspace that the revision names, and that must be this one.
    if (full.split("@")[0] !== this.name) {
      throw new InvalidArgument(`${JSON.stringify(full)} is not a revision of ${this.name}`, "fork that revision instead");
    }
    const request = { revision: full, paths: options.paths?.map(wire.bytes), guard: wire.guard(options) };
    return this.#noted(await this.#transport.service(History).restore(request)).before;
  }

  /** Newest first. */
  async log(revision?: Revision, { limit, paths }: { limit?: number; paths?: Path[] } = {}): Promise<Commit[]> {
    if (limit === 0) return [];
    const request = { revision: this.#revision(revision), limit: wire.count("limit", limit ?? 0), paths: paths?.map(wire.bytes) };
    return wire.collect(this.#transport.service(History).log(request), (part) => part.commits.map(commitFrom));
  }

  /** `to` is by default the live state, and `from` what came before `to`. A call alone gives its own changes. */
  async diff(from?: Revision, to?: Revision, options: DiffOptions = {}): Promise<Change[]> {
    const parts = this.#transport.service(History).diff({
      fromRevision: from === undefined ? "" : this.#revision(from),
      toRevision: this.#revision(to),
      paths: options.paths?.map(wire.bytes),
      exclude: options.exclude,
      detail: wire.detail(options.detail ?? "patch"),
      fold: options.fold,
    });
    return changesFrom(await wire.collect(parts, (part) => part.changes));
  }

  /** A folder's entries in order of name, or the one entry of a file. */
  async ls(path: Path = "", revision?: Revision, { recursive = false } = {}): Promise<Entry[]> {
    const parts = this.#transport.service(Files).listFiles({ revision: this.#revision(revision), path: wire.bytes(path), recursive });
    return wire.collect(parts, (part) => part.entries.map(entryFrom));
  }

  async stat(path: Path, revision?: Revision, { followSymlinks = true } = {}): Promise<Stat> {
    const request = { revision: this.#revision(revision), path: wire.bytes(path), itself: !followSymlinks };
    const { entry, version } = await this.#transport.service(Files).stat(request);
    return { ...entryFrom(entry!), version };
  }

  async read(path: Path, revision?: Revision, range: { offset?: number; length?: number } = {}): Promise<Buffer> {
    return Buffer.concat(await wire.collect(this.iterRead(path, revision, range), (data) => [data]));
  }

  /** Streams what `read` collects. */
  async *iterRead(path: Path, revision?: Revision, { offset = 0, length }: { offset?: number; length?: number } = {}): AsyncGenerator<Uint8Array, void> {
    const parts = this.#transport.service(Files).read({
      revision: this.#revision(revision),
      path: wire.bytes(path),
      offset: wire.count("offset", offset),
      length: length === undefined ? undefined : wire.count("length", length),
    });
    for await (const { data } of parts) yield data;
  }

  /** Replaces the file whole, or not at all, and gives its size. */
  async write(path: Path, data: string | Uint8Array, options: Guard & { mode?: number } = {}): Promise<number> {
    const files = this.#transport.service(Files);
    const write = { workspace: this.name, path: wire.bytes(path), mode: options.mode, guard: wire.guard(options) };
    const all = wire.bytes(data);
    if (all.length <= PIECE_BYTES) return Number((await files.write({ ...write, data: all })).size);
    function* pieces() {
      yield { write };
      for (let at = 0; at < all.length; at += PIECE_BYTES) yield { data: all.subarray(at, at + PIECE_BYTES) };
      yield { end: true };
    }
    return Number((await files.upload(pieces())).size);
  }

  /** Applies the steps that `body` gives in order: all of them, or none. If `body` throws, nothing changes. */
  async edit(body: (edit: Edit) => unknown, options: EditOptions = {}): Promise<Edited> {
    return this.#noted(await edit(this.#transport, this.name, body, options));
  }

  /** Copies a file or folder of this machine to `path`, by default its own name, as one edit. */
  async upload(source: string, path?: string, options: UploadOptions = {}): Promise<Copied> {
    return upload(this.#transport, this, source, path, options);
  }

  /** Copies a file or folder to this machine, whole or not at all. A folder must be new or empty; `force` replaces a file. */
  async download(path: Path, to: string, revision?: Revision, { force = false } = {}): Promise<Copied> {
    return download(this.#transport, this, path, to, revision, force);
  }

  /** Writes a revision as a folder or a file, as the suffix says. A live state is snapshotted first. */
  async export(to: string, revision?: Revision, options: ExportOptions = {}): Promise<Exported> {
    return exportTo(this.#transport, this, to, revision, options);
  }

  /** Runs a command in a sandbox, as one call. A command that fails is no error. */
  async run(command: runs.Command, options: runs.RunOptions = {}): Promise<runs.RunResult> {
    return this.#noted(await runs.run(this.#transport, this.name, command, options));
  }

  /** As `run`, but returns once the call has begun. The command is killed if this process ends. */
  async spawn(command: runs.Command, options: runs.SpawnOptions = {}): Promise<Process> {
    return runs.start(this.#transport, this.name, command, options);
  }

  /** Starts a command that outlives this process and the daemon, and gives its call's number. `endCall` stops it. */
  async runDetached(command: runs.Command, id: string, options: runs.CommandOptions = {}): Promise<number> {
    const request = { id, command: runs.commandMessage(this.name, command, options) };
    return Number((await this.#transport.service(Sandboxes).runDetached(request)).call);
  }

  /** The output of a detached run so far; with `follow`, up to its end. */
  async *journal(id: string, options: StreamOptions & { after?: number; follow?: boolean } = {}): AsyncGenerator<runs.JournalRecord, void> {
    const request = { workspace: this.name, id, after: wire.count("after", options.after ?? 0), follow: options.follow };
    yield* wire.each(this.#transport.service(Journals).readJournal(request, options), (part) => part.records.map(runs.journalRecordFrom));
  }

  /** Starts the sandbox that later commands go into, so that their processes and `/tmp` last. */
  async startSandbox(options: sandboxes.StartSandboxOptions = {}): Promise<sandboxes.SandboxInfo> {
    return sandboxes.startSandbox(this.#transport, this.name, options);
  }

  async sandbox(): Promise<sandboxes.SandboxInfo | undefined> {
    return (await sandboxes.listSandboxes(this.#transport, { workspace: this.name }))[0];
  }

  /** Whether there was one. */
  async stopSandbox(): Promise<boolean> {
    return (await this.#transport.service(Sandboxes).stopSandbox({ workspace: this.name })).stopped;
  }

  async processes(): Promise<sandboxes.SandboxProcess[]> {
    const parts = this.#transport.service(Sandboxes).listProcesses({ workspace: this.name });
    return wire.collect(parts, (part) => part.processes.map(sandboxes.processFrom));
  }

  /** The last 256 KiB that a call's background processes have printed since it ended. */
  async processOutput(call: number): Promise<Buffer> {
    const request = { workspace: this.name, call: wire.count("a call's number", call, 1) };
    return Buffer.from((await this.#transport.service(Sandboxes).readProcessOutput(request)).output);
  }

  async stopProcesses(call: number): Promise<void> {
    await this.#transport.service(Sandboxes).stopProcesses({ workspace: this.name, call: wire.count("a call's number", call, 1) });
  }

  /** Listens on 127.0.0.1, by default on any free port, and forwards to a lasting sandbox that has no network. */
  async forwardPort(port: number, { localPort = 0 } = {}): Promise<ForwardedPort> {
    return forwardPort(this.#transport, this.name, port, localPort);
  }

  /** Logs `body` as one call. What it returns is the output; what it throws is the error, and goes on. */
  async call<Output>(
    tool: string,
    input: unknown,
    body: (call: OpenCall) => Output | Promise<Output>,
    options: CallOptions = {},
  ): Promise<Output> {
    return logged(this.#transport.service(Calls), this.#beginRequest(tool, input, options), body, (notices) => {
      this.notices = notices;
    });
  }

  /** Opens a call that outlives this process, until `endCall` or its deadline. */
  async beginCall(tool: string, input?: unknown, options: CallOptions = {}): Promise<Call> {
    const request = this.#beginRequest(tool, input, options);
    return callFrom(this.#noted(await this.#transport.service(Calls).beginCall(request)).call!);
  }

  async endCall(id: number, output?: unknown, options: Guard & { error?: string } = {}): Promise<Call> {
    const request = { ...endRequest(this.name, id, output, options.error), guard: wire.guard(options) };
    return callFrom(this.#noted(await this.#transport.service(Calls).endCall(request)).call!);
  }

  async getCall(id: number): Promise<Call> {
    const request = { workspace: this.name, id: wire.count("a call's number", id, 1) };
    return callFrom((await this.#transport.service(Calls).getCall(request)).call!);
  }

  /** The calls after number `after`, and then each call as it begins and again as it ends. */
  async *followTimeline(options: StreamOptions & { after?: number } = {}): AsyncGenerator<Call, void> {
    const request = { workspace: this.name, after: wire.count("after", options.after ?? 0), follow: true };
    yield* wire.each(this.#transport.service(Calls).timeline(request, options), (part) => part.calls.map(callFrom));
  }

  /** Oldest first. `limit` keeps the newest. */
  async timeline({ status, tool, limit }: { status?: CallStatus; tool?: string; limit?: number } = {}): Promise<Call[]> {
    if (limit === 0) return [];
    const parts = this.#transport.service(Calls).timeline({
      workspace: this.name,
      status: status === undefined ? undefined : wire.choice("a call's status", STATUSES, status),
      tool,
      limit: wire.count("limit", limit ?? 0),
    });
    return wire.collect(parts, (part) => part.calls.map(callFrom));
  }

  /** Without `resolve`, conflicts throw `Conflict`, which carries them, and nothing changes. */
  async merge(revision: Revision, options: MergeOptions = {}): Promise<Merged> {
    const parts = this.#transport.service(Merges).merge({
      revision: this.#revision(revision),
      into: this.name,
      base: options.base === undefined ? "" : this.#revision(options.base),
      resolution: options.resolve === undefined ? undefined : wire.choice("a resolution", RESOLUTIONS, options.resolve),
      ...reported(options),
    });
    return mergedFrom(parts);
  }

  /** Takes back a call and keeps later work; by default the last one that did any and is not yet undone. */
  async undo(call?: number, options: ReportOptions & { force?: boolean } = {}): Promise<Merged> {
    const number = call === undefined ? undefined : wire.count("a call's number", call, 1);
    const request = { workspace: this.name, call: number, force: options.force, ...reported(options) };
    return mergedFrom(this.#transport.service(Merges).undo(request));
  }

  /** Records one turn, which every call and command that begins inside `body` joins. */
  async turn<Output>(
    prompt: string | undefined,
    body: (turn: turns.Turn) => Output | Promise<Output>,
    options: turns.TurnOptions = {},
  ): Promise<Output> {
    return turns.inTurn(this.#transport, turns.beginTurnRequest(this.name, prompt, options), body);
  }

  /** Opens a turn that outlives this process, until `endTurn` or the conversation's next turn. */
  async beginTurn(prompt?: string, options: turns.TurnOptions = {}): Promise<turns.Turn> {
    return turns.turnFrom((await this.#transport.service(Turns).beginTurn(turns.beginTurnRequest(this.name, prompt, options))).turn!);
  }

  async endTurn(id: number, options: Guard = {}): Promise<turns.Turn> {
    const request = { workspace: this.name, id: wire.count("a turn's number", id, 1), guard: wire.guard(options) };
    return turns.turnFrom((await this.#transport.service(Turns).endTurn(request)).turn!);
  }

  async getTurn(id: number): Promise<turns.Turn> {
    const request = { workspace: this.name, id: wire.count("a turn's number", id, 1) };
    return turns.turnFrom((await this.#transport.service(Turns).getTurn(request)).turn!);
  }

  /** Oldest first. `limit` keeps the newest, and `search` looks in the prompt. */
  async turns({ limit, before = 0, search }: { limit?: number; before?: number; search?: string } = {}): Promise<turns.Turn[]> {
    if (limit === 0) return [];
    const request = { workspace: this.name, limit: wire.count("limit", limit ?? 0), before: wire.count("before", before), search };
    return wire.collect(this.#transport.service(Turns).listTurns(request), (part) => part.turns.map(turns.turnFrom));
  }

  /** Takes back a turn's calls and keeps other work; by default the last turn that has changes left to take back. */
  async undoTurn(id?: number, options: ReportOptions & { force?: boolean } = {}): Promise<turns.UndoneTurn> {
    const turn = id === undefined ? undefined : wire.count("a turn's number", id, 1);
    const request = { workspace: this.name, turn, force: options.force, ...reported(options) };
    return turns.undoneTurnFrom(this.#transport.service(Turns).undoTurn(request));
  }

  async events(options: audit.EventOptions = {}): Promise<audit.Event[]> {
    return audit.events(this.#transport, this.name, options);
  }

  /** Those in the log, and then each new one, also across a restart of the daemon. `limit: 0` starts at the end. */
  followEvents(options: audit.EventOptions & StreamOptions = {}): AsyncGenerator<audit.Event, void> {
    return audit.followEvents(this.#transport, this.name, options);
  }

  /** One SELECT over this workspace's audit log. */
  async query(sql: string, parameters: audit.SqlValue[] = [], { timeoutMs }: { timeoutMs?: number } = {}): Promise<audit.QueryResult> {
    return audit.query(this.#transport, this.name, sql, parameters, timeoutMs);
  }

  #beginRequest(tool: string, input: unknown, options: CallOptions) {
    return beginRequest(this.name, tool, input, { ...options, turn: options.turn ?? turns.currentTurn(this.#transport, this.name) });
  }

  #noted<Answer extends { notices: string[] }>(answer: Answer): Answer {
    this.notices = answer.notices;
    return answer;
  }

  async #info() {
    return (await this.#transport.service(Workspaces).get({ workspace: this.name })).workspace!;
  }

  #revision(revision?: Revision): string {
    return wire.revision(this.name, revision);
  }
}

function reported({ dryRun, detail, fold, ...guard }: ReportOptions) {
  return { reporting: { dryRun, fold, detail: wire.detail(detail ?? (dryRun ? "patch" : "paths")) }, guard: wire.guard(guard) };
}
