/** Changing several files as one operation, with no mount. */

import { createHash } from "node:crypto";

import type { MessageInitShape } from "@bufbuild/protobuf";

import { bounded } from "./calls.js";
import type { Stat } from "./entries.js";
import { FailedPrecondition, InvalidArgument } from "./errors.js";
import { Kind } from "./generated/avfs_proto/v1/common_pb.js";
import { type EditStepSchema, Files } from "./generated/avfs_proto/v1/files_pb.js";
import type { Transport } from "./transport.js";
import { currentTurn } from "./turns.js";
import * as wire from "./wire.js";

export type Step = NonNullable<MessageInitShape<typeof EditStepSchema>["step"]>;

export interface EditOptions extends wire.Guard {
  /** Make the edit a commit of its own, with this message. */
  message?: string;
  /** The number of the open call that the edit is part of. */
  call?: number;
  /** Log the edit as a call of its own. Its output is what the body returns. */
  tool?: string;
  input?: unknown;
  /** Change nothing, and throw `Conflict`, while any call is open. */
  ifNoOpenCall?: boolean;
}

export interface Edited {
  /** With `message` or `tool`. */
  commit?: string;
  /** With `tool`. */
  call?: number;
  notices: string[];
}

/** The steps of an edit, which are sent when its body returns. Missing folders above a new name are made. */
export interface Edit {
  /** Replaces a file as a rename over it would. With `mtime` it replaces a symlink too, and `mode` is by default 644. */
  write(path: wire.Path, data: wire.Data, options?: { mode?: number; mtime?: Date }): void;
  /** Adds to the end of a file, or makes it. A `Conflict` if a program on the mount has it open for writing. */
  append(path: wire.Path, data: wire.Data): void;
  /** Removes a file, a symlink or an empty folder; with `recursive`, any folder. */
  delete(path: wire.Path, options?: { recursive?: boolean; missingOk?: boolean }): void;
  /** Renames. With `into`, a folder at `to` is moved into, as by mv(1). */
  move(path: wire.Path, to: wire.Path, options?: { replace?: boolean; into?: boolean }): void;
  mkdir(path: wire.Path, options?: { mode?: number; existOk?: boolean }): void;
  symlink(path: wire.Path, target: wire.Path, options?: { replace?: boolean }): void;
  /** Gives the file `existing` the further name `path`. */
  link(path: wire.Path, existing: wire.Path): void;
  chmod(path: wire.Path, mode: number): void;
  /** Sets the modification time of a file or folder, following a symlink. */
  setMtime(path: wire.Path, mtime: Date): void;
  /** Requires that before the first step `path` has these bytes, is as `stat` found it, or for null does not exist. */
  expect(path: wire.Path, state: string | Uint8Array | Stat | null): void;
}

export async function edit(
  transport: Transport,
  workspace: string,
  body: (edit: Edit) => unknown,
  options: EditOptions,
): Promise<Edited> {
  const planned: (Step | AsyncIterable<Step>)[] = [];
  let isOpen = true;
  const output = await body(
    editor((step) => {
      if (!isOpen) throw new FailedPrecondition("the edit has been sent already", "await all of its work inside its body");
      planned.push(step);
    }),
  );
  isOpen = false;
  async function* steps() {
    for (const step of planned) yield* Symbol.asyncIterator in step ? step : [step];
  }
  return sendEdit(transport, workspace, steps(), options, output);
}

export async function sendEdit(
  transport: Transport,
  workspace: string,
  steps: AsyncIterable<Step>,
  options: EditOptions,
  output?: unknown,
): Promise<Edited> {
  const { message, ifNoOpenCall } = options;
  const turn = BigInt(currentTurn(transport, workspace));
  const first = { workspace, message, ifNoOpenCall, guard: wire.guard(options), call: callOf(options, output, turn) };
  async function* requests() {
    let heading: Partial<typeof first> = first;
    for await (const { batch, end } of wire.batches(steps)) {
      yield { ...heading, steps: batch.map((step) => ({ step })), end };
      heading = {};
    }
  }
  const { commit, call, notices } = await transport.service(Files).edit(requests());
  return { commit: commit || undefined, call: call && Number(call.id), notices };
}

function callOf({ call, tool, input }: EditOptions, returned: unknown, turn: bigint) {
  if (call !== undefined && tool !== undefined) {
    throw new InvalidArgument("an edit is either part of a call or a call of its own", "give call or tool");
  }
  if (call !== undefined) return { case: "callId" as const, value: wire.count("a call's number", call, 1) };
  if (tool === undefined) return undefined;
  const [[text, inputTruncated], [output, outputTruncated]] = [bounded(input), bounded(returned)];
  return { case: "ownCall" as const, value: { tool, input: text, inputTruncated, output, outputTruncated, turn } };
}

function editor(add: (step: Step | AsyncIterable<Step>) => void): Edit {
  const { bytes } = wire;
  return {
    write(path, data, { mode, mtime } = {}) {
      const file = { path: bytes(path), mode };
      const mtimeNs = mtime && nanoseconds(mtime);
      if (mtimeNs === undefined) add({ case: "write", value: file });
      else add({ case: "put", value: { ...file, kind: Kind.FILE, mode: mode ?? 0o644, mtimeNs } });
      add(pieceSteps(wire.pieces(data)));
    },
    append(path, data) {
      add({ case: "append", value: { path: bytes(path) } });
      add(pieceSteps(wire.pieces(data)));
    },
    delete: (path, { recursive, missingOk } = {}) => add({ case: "delete", value: { path: bytes(path), recursive, missingOk } }),
    move: (path, to, { replace = true, into } = {}) =>
      add({ case: "move", value: { path: bytes(path), to: bytes(to), noReplace: !replace, intoFolder: into } }),
    mkdir: (path, { mode, existOk = true } = {}) => add({ case: "mkdir", value: { path: bytes(path), mode, exclusive: !existOk } }),
    symlink: (path, target, { replace } = {}) => add({ case: "symlink", value: { path: bytes(path), target: bytes(target), replace } }),
    link: (path, existing) => add({ case: "link", value: { path: bytes(path), existing: bytes(existing) } }),
    chmod: (path, mode) => add({ case: "chmod", value: { path: bytes(path), mode } }),
    setMtime: (path, mtime) => add({ case: "setMtime", value: { path: bytes(path), mtimeNs: nanoseconds(mtime) } }),
    expect: (path, state) => add({ case: "expect", value: { path: bytes(path), state: expected(state) } }),
  };
}

function nanoseconds(time: Date): bigint {
  if (!(Math.abs(time.getTime()) < 2 ** 63 / 1e6)) throw new InvalidArgument("a file's time must lie in the years 1677 to 2262");
  return BigInt(time.getTime()) * 1_000_000n;
}

async function* pieceSteps(pieces: AsyncIterable<Uint8Array>): AsyncGenerator<Step> {
  let offset = 0;
  for await (const piece of pieces) {
    yield { case: "piece", value: { offset: BigInt(offset), data: piece } };
    offset += piece.length;
  }
}

function expected(state: string | Uint8Array | Stat | null) {
  if (state === null) return undefined;
  if (typeof state === "string" || state instanceof Uint8Array) {
    return { case: "sha256" as const, value: createHash("sha256").update(state).digest() };
  }
  if (state?.version) return { case: "version" as const, value: state.version };
  throw new InvalidArgument("an edit can expect bytes, what stat gave, or null");
}
