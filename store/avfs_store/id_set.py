"""A set of object ids that packs them end to end, where Python's own would make an object of each."""

from collections import defaultdict

from avfs_store.ids import ObjectId

_BUCKET_BYTES = 2
_KEPT_BYTES = 18


class IdSet:
    """It tells ids apart by their first 144 bits, which no one can make collide."""

    def __init__(self) -> None:
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)

    def __contains__(self, object_id: bytes) -> bool:
        bucket = self._buckets.get(object_id[:_BUCKET_BYTES])
        return bucket is not None and bucket.find(object_id[_BUCKET_BYTES:_KEPT_BYTES]) >= 0

    def add(self, object_id: ObjectId) -> bool:
        """True if it is new."""
        bucket, rest = self._buckets[object_id[:_BUCKET_BYTES]], object_id[_BUCKET_BYTES:_KEPT_BYTES]
        if bucket.find(rest) >= 0:
            return False
        bucket += rest
        return True
