"""What pushes, pulls and lazy reads share: this host's identity, its credentials, its catalogs and its locks."""

import shutil
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from blake3 import blake3
from msgspec.structs import replace

from avfs_common.errors import FailedPrecondition, InvalidArgument
from avfs_common.remote_settings import normal_options, normal_url
from avfs_daemon.config import Config
from avfs_daemon.lifecycle.create_and_delete import Lifecycle
from avfs_daemon.remotes import inventory, logins, named_remotes
from avfs_daemon.remotes.bucket import Bucket
from avfs_daemon.remotes.catalog import Catalog
from avfs_daemon.remotes.credentials import Access, Keyring
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.pins import Pins
from avfs_daemon.remotes.storage import Meter, Storage
from avfs_daemon.workers.supervisor import Supervisor
from avfs_store.db.objects import Reader
from avfs_store.history import names
from avfs_store.history.workspaces import Workspace
from avfs_store.packs.encryption import Key
from avfs_store.packs.remote_links import LINKS, Link


class RemoteSpec(NamedTuple):
    """The remote as a request names it. With every field empty, the workspace's own remote is meant."""

    url: str = ""
    options: Mapping[str, str] = {}
    secret: bytes = b""
    name: str = ""


class RemoteContext:
    def __init__(self, reader: Reader, supervisor: Supervisor, lifecycle: Lifecycle, config: Config) -> None:
        self.reader = reader
        self.db = reader.db
        self.supervisor = supervisor
        self.lifecycle = lifecycle
        self.config = config
        self.keyring = Keyring(reader.db.path)
        self.pins = Pins(self.keyring.folder / "pins", self.holder_id, self._leased, self._urls_of)
        self._catalogs: dict[bytes, Catalog] = {}
        self._keys: dict[tuple[str, bytes], Key | None] = {}  # of named remotes, since deriving one takes 0.1 s
        self._loading = threading.Lock()
        self._naming = threading.Lock()
        self._locks: dict[str, threading.Lock] = {}

    def remove_scratch(self) -> None:
        """Remove what a killed collection or check has left."""
        for folder in self.keyring.folder.glob(f"{inventory.SCRATCH}*"):
            shutil.rmtree(folder, ignore_errors=True)

    def lock_for(self, name: str) -> threading.Lock:
        """Return a workspace's lock for a push, a pull or a change to its link. It blocks no other request."""
        return self._locks.setdefault(name, threading.Lock())

    def link(self, workspace: Workspace) -> Link | None:
        with self.db.read() as txn:
            return LINKS.get(txn, workspace.id)

    def owner_id(self, workspace: Workspace) -> bytes:
        """Return the id under which this host's copy of a workspace owns remote pointers."""
        return _derived(self.keyring.host_id(), workspace.id)

    def holder_id(self) -> bytes:
        """Return the id under which this host renews its leases."""
        return _derived(self.keyring.host_id(), b"holder")

    def finder(self, bucket: Bucket) -> Finder:
        # The URL counts too: a copy of a remote has its id, and then goes its own way.
        key = _derived(bucket.id, bucket.url.encode())
        with self._loading:
            if key not in self._catalogs:
                folder = self.keyring.folder / key.hex()
                for index in folder.glob("*-*-*"):  # as the first release kept them
                    index.unlink()
                self._catalogs[key] = Catalog(folder / "catalog")
            return Finder(bucket, self._catalogs[key])

    def storage(self, access: Access, meter: Meter, *, create: bool) -> Storage:
        return Storage(logins.untagged(access.url), access.options, meter, create=create)

    def open(self, url: str, meter: Meter) -> Bucket:
        """Open a remote with the credentials that this host has saved, or that its config has."""
        access = self.keyring.recall(url)
        if access is None:
            raise FailedPrecondition(f"this host has no record of how to reach {url}", "give the URL again")
        if not access.name:
            return Bucket(access, self.storage(access, meter, create=False))
        named, plain = self.config.remotes.get(access.name), logins.untagged(url)
        name = access.name if named and normal_url(named.url) == plain else named_remotes.name_of(self.config, plain)
        if name is None:
            raise FailedPrecondition(f"the daemon's config no longer names {url}", "name it again, or give the URL")
        bucket = self.reach(RemoteSpec(name), meter)
        if bucket.url != url:
            raise FailedPrecondition(f"{name} is not the remote that {url} was", "name that again, or give its URL")
        return bucket

    def reach(
        self, given: RemoteSpec, meter: Meter, *, create: bool = False, usual_url: str = "", remember: bool = False
    ) -> Bucket:
        """Open the remote that a request names. With a URL, its options and key go over those that are saved.

        Of several remotes with that URL, `usual_url` is meant unless the request has a tag or names a server.
        """
        found = named_remotes.resolve(self.config, logins.untagged(given.url))
        tagged_url = found.url + tag if (tag := logins.tag_of(given.url)) else ""
        if tagged_url:
            logins.check_tag(tagged_url, self._logins(found.url), self._links(found.url))
        if found.name:
            bucket = self._open_named(found, given, meter, create=create and not tagged_url)
        else:
            saved, asked = self._logins(found.url), logins.with_server_of_profile(found.url, given.options)
            known = logins.meant(saved, asked, tagged_url or usual_url) or Access(found.url)
            create = create and tagged_url in ("", known.url)
            options = {key: value for key, value in (known.options | asked).items() if value}
            access, keys = Access(found.url, options, known.key), [login.key for login in saved if login.key]
            storage = self.storage(access, meter, create=create)
            bucket = Bucket(access, storage, secret=given.secret, create=create, keys=keys)
        with self._naming:
            url = logins.own_url(bucket.access, self._logins(found.url), self._links(found.url))
            if tagged_url not in ("", url):
                raise InvalidArgument(
                    f"the tag means {tagged_url}, but the endpoint or account leads to {url}",
                    "name the tagged remote's server with --option, which wins over the shell's variables",
                )
            bucket.access = replace(bucket.access, url=url)
            if remember:
                self.keyring.remember(replace(bucket.access, options={}) if found.name else bucket.access)
        return bucket

    def _open_named(self, found: named_remotes.Resolved, given: RemoteSpec, meter: Meter, *, create: bool) -> Bucket:
        if given.options or given.secret:
            raise InvalidArgument(f"the remote {found.name} has its options and key from the config", "leave them out")
        access = Access(found.url, found.options, self._keys.get((found.name, found.secret)), found.name)
        secret = b"" if access.key else found.secret
        bucket = Bucket(access, self.storage(access, meter, create=create), secret=secret, create=create)
        self._keys[found.name, found.secret] = bucket.key
        return bucket

    def _logins(self, plain_url: str) -> list[Access]:
        self.keyring.recall(plain_url)  # If it is damaged, it may have had a key, and must not pass for absent.
        found = [login for login in self.keyring.every() if logins.untagged(login.url) == plain_url]
        # The first release kept options under whichever of their names they were given.
        return [replace(login, options=normal_options(plain_url[:2], login.options)) for login in found]

    def _links(self, plain_url: str) -> Iterator[Link]:
        with self.db.read() as txn:
            found = [link for _, link in LINKS.scan(txn) if logins.untagged(link.url) == plain_url]
        yield from found

    def _urls_of(self, bucket: Bucket) -> list[str]:
        """Return each URL by which this host reaches a remote, as through a symlink."""
        return [bucket.url, *(login.url for login in self.keyring.every() if login.bucket == bucket.id)]

    def connect(
        self, name: str, link: Link | None, given: RemoteSpec, meter: Meter, *, create: bool = False
    ) -> tuple[Finder, Link]:
        """Open the remote that a request means, and return it with the workspace's link, blank for a new remote."""
        if given.name:
            names.check_workspace_name(given.name)
        if given.url:
            bucket = self.reach(given, meter, create=create, usual_url=link.url if link else "", remember=True)
        elif given != RemoteSpec():
            raise InvalidArgument("options, a key or a name need the remote's URL beside them")
        elif link is None:
            raise FailedPrecondition(f"{name} has no remote", "give a URL, such as s3://BUCKET/FOLDER")
        else:
            bucket = self.open(link.url, meter)
            if bucket.id != link.bucket:
                raise FailedPrecondition(f"{link.url} is not the remote that it was", "give its URL to start afresh")
        same_url = link is not None and link.url == bucket.url
        remote_name = given.name or (link.name if link and same_url else name)
        if link and same_url and (link.bucket, link.name) == (bucket.id, remote_name):
            return self.finder(bucket), link
        blank = Link(bucket.url, remote_name, bucket.id)
        kept = {field: getattr(link, field) for field in ("auto", "sync", "lease", "identity")} if link else {}
        return self.finder(bucket), replace(blank, **kept)

    def _leased(self, urls: Collection[str]) -> frozenset[bytes]:
        host = self.keyring.host_id()
        with self.db.read() as txn:
            held = [key for key, link in LINKS.scan(txn) if link.url in urls and link.owned and link.lease]
        return frozenset(_derived(host, key) for key in held)


def _derived(first: bytes, second: bytes) -> bytes:
    return blake3(first + second).digest(16)
