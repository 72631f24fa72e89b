"""The `nfs` command, which serves a workspace to machines that have no FUSE."""

from contextlib import suppress

from avfs.cli import options
from avfs.cli.command import Arguments, arg, command, flag
from avfs.cli.invocation import BadUsage, Invocation, clean_up_when_ended
from avfs_common.errors import InvalidArgument


@command(
    options.ONLY_WORKSPACE,
    arg("--listen", metavar="HOST:PORT", default="127.0.0.1:2049", help="default: %(default)s; port 0 is a free one"),
    arg(
        "--allow",
        metavar="ADDRESS",
        action="append",
        default=[],
        help="admit this IP address or network, and no other; repeatable (default: this machine)",
    ),
    flag("--read-only", "refuse every change"),
    example="avfs nfs agent-1\navfs nfs agent-1 --listen 172.16.0.1:2049 --allow 172.16.0.2",
)
def run_nfs(cli: Invocation, args: Arguments) -> None:
    """It serves /WS with NFS 3 and 4 on one TCP port until Ctrl-C, and needs nfs-ganesha and sudo.

    NFS has no password and no encryption: any program at an admitted address acts as the workspace's owner.
    """
    from avfs._nfs import command as server
    from avfs._nfs.export import Export, address_text, admitted_clients, listening_address

    try:
        host, port = listening_address(args.listen)
        clients = admitted_clients(args.allow, host)
    except InvalidArgument as error:
        raise BadUsage(f"{error.message}; {error.hint}") from None
    workspace = cli.workspace(args.workspace)
    export = Export(workspace.name, workspace.info().id, str(workspace.path), host, port, clients, args.read_only)
    server.check_host()
    cli.leave_mount()

    def announce(port: int) -> None:
        address, name = address_text(host, port), f"/{workspace.name}"
        record = {"name": workspace.name, "address": address, "port": port, "export": name, "allow": clients}
        cli.out.result(record, f"nfs://{address}{name}")
        cli.out.flush()
        cli.out.notice(
            f"NFS has no authentication but the client's address: every user and program at {', '.join(clients)} can "
            f"{'read' if args.read_only else 'read and change'} {workspace.name}"
        )
        source = f"{'HOST' if host in ('0.0.0.0', '::') else address.rpartition(':')[0]}:{name}"
        cli.out.notice(f"serving until Ctrl-C; on Linux: sudo mount -t nfs -o port={port} {source} DIR")

    clean_up_when_ended()
    with suppress(KeyboardInterrupt):
        server.serve(export, lambda: workspace.info().id, announce, cli.out.notice)
