/** The connection to one daemon. */

import type { DescService } from "@bufbuild/protobuf";

import { type ConnectOptions, endpointOf } from "./endpoint.js";
import { Workspaces } from "./generated/avfs_proto/v1/workspaces_pb.js";
import { type RawClient, Transport } from "./transport.js";
import { collect } from "./wire.js";
import { placed, type PlacementOptions, Workspace } from "./workspace.js";

export type CreateOptions = PlacementOptions;

/** With no address it connects to your own daemon, and starts that if none answers. */
export async function connect(options: ConnectOptions = {}): Promise<Client> {
  const transport = new Transport(endpointOf(options));
  try {
    await transport.open();
  } catch (error) {
    transport.close();
    throw error;
  }
  return new Client(transport);
}

export class Client {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Makes an empty workspace. */
  async create(name: string, options: CreateOptions = {}): Promise<Workspace> {
    const { workspace } = await this.raw(Workspaces).create({ name, ...placed(options) });
    return new Workspace(this.#transport, workspace!.name);
  }

  /** `NotFound` if there is none of that name. */
  async workspace(name: string): Promise<Workspace> {
    const { workspace } = await this.raw(Workspaces).get({ workspace: name });
    return new Workspace(this.#transport, workspace!.name);
  }

  /** The workspaces that have all of these labels. */
  async list(labels?: Record<string, string>): Promise<Workspace[]> {
    const found = await collect(this.raw(Workspaces).list({ labels }), (part) => part.workspaces);
    return found.map(({ name }) => new Workspace(this.#transport, name));
  }

  /** Every RPC of a service from `avfs/v1/*_pb`, with this client's token and errors. */
  raw<Service extends DescService>(service: Service): RawClient<Service> {
    return this.#transport.service(service);
  }

  /** The daemon and its mounts stay. */
  close(): void {
    this.#transport.close();
  }
}
