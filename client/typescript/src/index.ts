/** The avfs SDK: a real directory with git-like history for every agent. Start with `connect()`. */

export type { CallOptions, OpenCall } from "./calls.js";
export { type Client, connect, type CreateOptions } from "./client.js";
export type { ConnectOptions } from "./endpoint.js";
export * from "./errors.js";
export type { KeyValues } from "./keys.js";
export type { Call, CallStatus, Change, Commit, Json, MergeConflict, Merged } from "./records.js";
export type { RawClient, StreamOptions } from "./transport.js";
export type { Detail, Guard, Path, Revision } from "./wire.js";
export type { DiffOptions, ForkOptions, MergeOptions, Workspace } from "./workspace.js";
