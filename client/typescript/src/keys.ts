/** Key-value state, which is versioned with the files. */

import { InvalidArgument } from "./errors.js";
import type { Keys } from "./generated/avfs_proto/v1/keys_pb.js";
import type { Json } from "./records.js";
import type { RawClient } from "./transport.js";
import * as wire from "./wire.js";

export class KeyValues {
  readonly #keys: RawClient<typeof Keys>;
  readonly #workspace: string;

  constructor(keys: RawClient<typeof Keys>, workspace: string) {
    this.#keys = keys;
    this.#workspace = workspace;
  }

  /** `NotFound` if the key is not set. */
  async get(key: string, revision?: wire.Revision): Promise<Json> {
    return JSON.parse((await this.#keys.getKey({ revision: wire.revision(this.#workspace, revision), key })).value);
  }

  /** `Conflict` unless the key has `ifValue`, or with `ifAbsent`, is not set. */
  async set(key: string, value: Json, options: wire.Guard & { ifValue?: Json; ifAbsent?: boolean } = {}): Promise<void> {
    await this.#keys.setKey({ ...this.#change(key, options), value: encoded(value), ifAbsent: options.ifAbsent });
  }

  /** Whether it was set. */
  async delete(key: string, options: wire.Guard & { ifValue?: Json } = {}): Promise<boolean> {
    return (await this.#keys.deleteKey(this.#change(key, options))).existed;
  }

  async list(prefix = "", revision?: wire.Revision): Promise<Map<string, Json>> {
    const parts = this.#keys.listKeys({ revision: wire.revision(this.#workspace, revision), prefix });
    const items = await wire.collect(parts, (part) => part.items);
    return new Map(items.map(({ key, value }) => [key, JSON.parse(value)]));
  }

  #change(key: string, options: wire.Guard & { ifValue?: Json }) {
    const ifValue = options.ifValue === undefined ? undefined : encoded(options.ifValue);
    return { workspace: this.#workspace, key, ifValue, guard: wire.guard(options) };
  }
}

function encoded(value: Json): string {
  try {
    const text = JSON.stringify(value);
    if (text !== undefined) return text;
  } catch {
    // A cycle or a bigint.
  }
  throw new InvalidArgument("a key's value must be JSON");
}
