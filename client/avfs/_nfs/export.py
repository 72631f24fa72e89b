"""What one `avfs nfs` serves, where, and to whom."""

import ipaddress
import socket
from collections.abc import Sequence
from typing import NamedTuple

from avfs_common.errors import InvalidArgument, quoted

MAX_CLIENTS = 1000
_LOOPBACK = ["127.0.0.0/8", "::1/128"]


class Export(NamedTuple):
    workspace: str
    workspace_id: str
    path: str  # of the mount
    host: str  # an IP address
    port: int
    clients: list[str]  # IP networks
    read_only: bool


def listening_address(text: str) -> tuple[str, int]:
    """Parse HOST:PORT into an IP address and a port."""
    host, _, port = text.rpartition(":")
    hint = "write HOST:PORT with an address of this machine, such as 127.0.0.1:2049 or [::1]:2049"
    if not (host and port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 1 << 16):
        raise InvalidArgument(f"cannot listen on {quoted(text)}", hint)
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InvalidArgument(f"cannot find the host {quoted(host)}", hint) from None
    # IPv4 first, because that is what clients try for `localhost`.
    return str(min(found, key=lambda answer: answer[0])[4][0]), int(port)


def admitted_clients(names: Sequence[str], host: str) -> list[str]:
    """Parse the addresses and networks of `--allow`. With none, a server on loopback admits this machine."""
    if not names:
        if ipaddress.ip_address(host).is_loopback:
            return _LOOPBACK
        raise InvalidArgument(
            f"other machines can reach {host}, and NFS has no password",
            "name each client with --allow ADDRESS, or listen on 127.0.0.1 and use an SSH tunnel",
        )
    if len(names) > MAX_CLIENTS:
        raise InvalidArgument(f"more than {MAX_CLIENTS} clients are named", "name their network, such as 10.0.0.0/24")
    networks = [_network(name) for name in names]
    if not any(_can_reach(network, host) for network in networks):
        raise InvalidArgument(
            f"no client that --allow names can reach {host}",
            "add --listen with an address that they can reach; through an SSH tunnel, leave --allow out",
        )
    return networks


def _can_reach(network: str, host: str) -> bool:
    clients, server = ipaddress.ip_network(network), ipaddress.ip_address(host)
    if clients.version != server.version:
        return host == "::"  # which takes both versions
    return not server.is_loopback or any(clients.overlaps(ipaddress.ip_network(local)) for local in _LOOPBACK)


def _network(name: str) -> str:
    hint = "--allow takes an IP address or a network, such as 172.16.0.2 or 172.16.0.0/24"
    try:
        named = ipaddress.ip_interface(name.strip())
    except ValueError:
        raise InvalidArgument(f"{quoted(name)} is neither an IP address nor a network", hint) from None
    network = named.network
    if network.prefixlen == 0:
        raise InvalidArgument(f"{quoted(name)} would admit everyone", hint)
    if int(named.ip) != int(network.network_address):  # as `ip address` prints one
        raise InvalidArgument(f"{quoted(name)} could mean one client or its network", f"write {named.ip} or {network}")
    if network.version == 6 and (mapped := ipaddress.IPv6Address(int(named.ip)).ipv4_mapped):
        # As `ss` prints an IPv4 client of a server on [::]. The relay knows it by its IPv4 address.
        return _network(f"{mapped}/{network.prefixlen - 96}")
    return str(network)


def address_text(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
