/** A just-bash shell whose files are an avfs workspace. It needs no mount, and starts no process. */

import { AsyncLocalStorage } from "node:async_hooks";
import { posix } from "node:path";

import { AvfsError, type Edit, type Revision, type Stat, type Workspace } from "avfs";
import { Bash, DefenseInDepthBox, MountableFs } from "just-bash";
import type { BashExecResult, BashOptions, BufferEncoding, ExecOptions, FileContent, FsStat, IFileSystem } from "just-bash";

export interface WorkspaceFsOptions {
  /** Show this revision, read-only. By default the live state. */
  revision?: Revision;
  /** Where the shell sees the workspace, so that symlinks to absolute paths below it can be made relative. */
  mountPoint?: string;
}

export interface WorkspaceBashOptions extends WorkspaceFsOptions, Omit<BashOptions, "fs" | "files"> {
  /** The name of each script's call. By default "bash". */
  tool?: string;
}

type Encoding = BufferEncoding | { encoding?: BufferEncoding | null };

/** just-bash tells failures apart by the code at the start of the message. */
const ERRORS: Record<string, string> = {
  no_such_path: "ENOENT: no such file or directory",
  path_outside: "ENOENT: no such file or directory",
  path_exists: "EEXIST: file already exists",
  not_a_file: "EISDIR: illegal operation on a directory",
  not_a_folder: "ENOTDIR: not a directory",
  folder_not_empty: "ENOTEMPTY: directory not empty",
  file_open: "EBUSY: a program on the mount has the file open for writing",
  permission_denied: "EACCES: permission denied",
  quota_exceeded: "ENOSPC: the workspace is at its quota",
  no_space: "ENOSPC: no space left on device",
  read_only: "EROFS: read-only file system",
  not_a_link: "EINVAL: invalid argument",
  loop: "ELOOP: too many levels of symbolic links",
};
const MAX_SYMLINKS = 40;

/** The call of the script that this code runs for. */
const runningScript = new AsyncLocalStorage<{ workspace: Workspace; call: number }>();

/** A shell that starts in the workspace, at `/workspace`, and logs each script as one call. All else is in memory. */
export class WorkspaceBash extends Bash {
  readonly #workspace: Workspace;
  readonly #tool: string;

  constructor(workspace: Workspace, options: WorkspaceBashOptions = {}) {
    const { revision, mountPoint = "/workspace", tool = "bash", ...others } = options;
    const fs = new MountableFs({ mounts: [{ mountPoint, filesystem: new WorkspaceFs(workspace, { revision, mountPoint }) }] });
    fs.mkdirSync("/tmp", { recursive: true });
    super({ cwd: mountPoint, ...others, fs });
    this.#workspace = workspace;
    this.#tool = tool;
  }

  override async exec(command: string, options?: ExecOptions): Promise<BashExecResult> {
    const workspace = this.#workspace;
    if (runningScript.getStore()?.workspace === workspace) return super.exec(command, options);
    let result!: BashExecResult;
    await workspace.call(this.#tool, { command }, async (call) => {
      result = await runningScript.run({ workspace, call: call.id }, () => super.exec(command, options));
      if (result.exitCode) call.error = `exit code ${result.exitCode}`;
      return { exit_code: result.exitCode, stdout: result.stdout, stderr: result.stderr };
    });
    return result;
  }
}

/** just-bash's `IFileSystem`, with the workspace as its root. Each change is one edit. */
export class WorkspaceFs implements IFileSystem {
  readonly #workspace: Workspace;
  readonly #revision: Revision | undefined;
  readonly #mountPoint: string;

  constructor(workspace: Workspace, { revision, mountPoint = "/" }: WorkspaceFsOptions = {}) {
    this.#workspace = workspace;
    this.#revision = revision;
    this.#mountPoint = mountPoint;
  }

  async readFile(path: string, encoding?: Encoding): Promise<string> {
    return (await this.#read(path)).toString(named(encoding));
  }

  readFileBuffer(path: string): Promise<Uint8Array> {
    return this.#read(path);
  }

  writeFile(path: string, content: FileContent, encoding?: Encoding): Promise<void> {
    return this.#edit("open", path, (edit) => edit.write(path, bytes(content, encoding)));
  }

  appendFile(path: string, content: FileContent, encoding?: Encoding): Promise<void> {
    return this.#edit("open", path, (edit) => edit.append(path, bytes(content, encoding)));
  }

  async exists(path: string): Promise<boolean> {
    return Boolean(await this.#request("stat", path, () => this.#find(path)));
  }

  async stat(path: string): Promise<FsStat> {
    return statFrom(await this.#stat(path, true));
  }

  async lstat(path: string): Promise<FsStat> {
    return statFrom(await this.#stat(path, false));
  }

  mkdir(path: string, { recursive = false } = {}): Promise<void> {
    return this.#edit("mkdir", path, async (edit) => {
      if (!recursive) await this.#requireParent(path);
      edit.mkdir(path, { existOk: recursive });
    });
  }

  createExclusive(path: string, { mode, directory }: { mode: number; directory?: boolean }): Promise<void> {
    return this.#edit("open", path, async (edit) => {
      await this.#requireParent(path);
      edit.expect(path, null);
      if (directory) edit.mkdir(path, { mode });
      else edit.write(path, "", { mode });
    }, "path_exists");
  }

  async readdir(path: string): Promise<string[]> {
    return (await this.readdirWithFileTypes(path)).map(({ name }) => name);
  }

  async readdirWithFileTypes(path: string): Promise<{ name: string; isFile: boolean; isDirectory: boolean; isSymbolicLink: boolean }[]> {
    if ((await this.#stat(path, true)).kind !== "folder") throw failure("not_a_folder", "scandir", path);
    const entries = await this.#request("scandir", path, () => this.#workspace.ls(path, this.#revision));
    return entries.map((entry) => ({ name: posix.basename(entry.path), ...kindOf(entry.kind) }));
  }

  rm(path: string, { recursive = false, force = false } = {}): Promise<void> {
    return this.#edit("rm", path, (edit) => edit.delete(path, { recursive, missingOk: force }));
  }

  cp(source: string, target: string, { recursive = false } = {}): Promise<void> {
    return this.#edit("cp", source, async (edit) => {
      const top = await this.#workspace.stat(source, undefined, { followSymlinks: !recursive });
      if (top.kind === "folder" && !recursive) throw failure("not_a_file", "cp", source);
      const folder = top.kind === "folder" ? await this.realpath(source) : undefined;
      const below = folder ? await this.#workspace.ls(folder, undefined, { recursive }) : [];
      for (const entry of [top, ...below]) {
        const path = entry === top ? target : posix.join(target, posix.relative(folder!, `/${entry.path}`));
        if (entry.kind === "folder") edit.mkdir(path, { mode: entry.mode });
        else if (entry.kind === "symlink") edit.symlink(path, entry.target!, { replace: true });
        else edit.write(path, this.#workspace.iterRead(entry.pathBytes), { mode: entry.mode });
      }
    });
  }

  mv(source: string, target: string): Promise<void> {
    return this.#edit("mv", source, (edit) => edit.move(source, target));
  }

  resolvePath(base: string, path: string): string {
    return posix.resolve("/", base, path);
  }

  /** It cannot wait for the daemon. The shell's patterns and `find` do without it. */
  getAllPaths(): string[] {
    return [];
  }

  chmod(path: string, mode: number): Promise<void> {
    return this.#edit("chmod", path, (edit) => edit.chmod(path, mode & 0o7777));
  }

  async symlink(target: string, path: string): Promise<void> {
    const inside = posix.isAbsolute(target) ? posix.relative(this.#mountPoint, target) : "..";
    const isAsGiven = inside.split("/")[0] === "..";
    const stored = isAsGiven ? target : posix.relative(await this.realpath(posix.dirname(path)), `/${inside}`) || ".";
    await this.#edit("symlink", path, (edit) => edit.symlink(path, stored));
  }

  link(existing: string, path: string): Promise<void> {
    return this.#edit("link", path, (edit) => (edit.expect(path, null), edit.link(path, existing)), "path_exists");
  }

  async readlink(path: string): Promise<string> {
    const { target } = await this.#stat(path, false);
    if (target === undefined) throw failure("not_a_link", "readlink", path);
    return target;
  }

  async realpath(path: string): Promise<string> {
    let [real, links] = ["/", 0];
    for (const names = path.split("/"); names.length; ) {
      const name = names.shift()!;
      if (name === ".." && real === "/") throw failure("path_outside", "realpath", path);
      const { target } = await this.#stat(posix.join(real, name), false);
      if (target === undefined) real = posix.join(real, name);
      else if (posix.isAbsolute(target)) throw failure("path_outside", "realpath", path);
      else if (++links > MAX_SYMLINKS) throw failure("loop", "realpath", path);
      else names.unshift(...target.split("/"));
    }
    return real;
  }

  utimes(path: string, _atime: Date, mtime: Date): Promise<void> {
    return this.#edit("utime", path, (edit) => edit.setMtime(path, mtime));
  }

  #read(path: string): Promise<Buffer> {
    return this.#request("open", path, () => this.#workspace.read(path, this.#revision));
  }

  #stat(path: string, followSymlinks: boolean): Promise<Stat> {
    return this.#request("stat", path, () => this.#workspace.stat(path, this.#revision, { followSymlinks }));
  }

  async #find(path: string): Promise<Stat | undefined> {
    try {
      return await this.#workspace.stat(path, this.#revision);
    } catch (error) {
      // An invalid argument is a loop of symlinks, or a name that no file can have.
      if (["no_such_path", "not_a_folder", "path_outside", "invalid_argument"].includes((error as AvfsError).reason)) return undefined;
      throw error;
    }
  }

  async #requireParent(path: string): Promise<void> {
    await this.#workspace.stat(posix.dirname(path));
  }

  /** `unexpected` is the failure that an `expect` which does not hold stands for. */
  async #edit(operation: string, path: string, body: (edit: Edit) => unknown, unexpected?: string): Promise<void> {
    if (this.#revision !== undefined) throw failure("read_only", operation, path);
    const script = runningScript.getStore();
    const call = script?.workspace === this.#workspace ? script.call : undefined;
    await this.#request(operation, path, () => this.#workspace.edit(body, { call })).catch((error) => {
      throw unexpected && error.reason === "path_changed" ? failure(unexpected, operation, path) : error;
    });
  }

  async #request<Answer>(operation: string, path: string, send: () => Promise<Answer>): Promise<Answer> {
    try {
      // While a script runs, just-bash blocks timers and other globals that a connection needs.
      return await DefenseInDepthBox.runTrustedAsync(send);
    } catch (error) {
      throw error instanceof AvfsError && error.reason in ERRORS ? failure(error.reason, operation, path) : error;
    }
  }
}

function failure(reason: string, operation: string, path: string): Error {
  const text = ERRORS[reason]!;
  return Object.assign(new Error(`${text}, ${operation} '${path}'`), { code: text.split(":")[0] });
}

function named(encoding?: Encoding): BufferEncoding {
  return (typeof encoding === "string" ? encoding : encoding?.encoding) ?? "utf8";
}

function bytes(content: FileContent, encoding?: Encoding): Uint8Array {
  return typeof content === "string" ? Buffer.from(content, named(encoding)) : content;
}

function kindOf(kind: Stat["kind"]) {
  return { isFile: kind === "file", isDirectory: kind === "folder", isSymbolicLink: kind === "symlink" };
}

function statFrom({ kind, mode, size, mtime, inode }: Stat): FsStat {
  return { ...kindOf(kind), mode, size: kind === "folder" ? 0 : size, mtime, identity: `avfs:${inode}` };
}
