"""What a failed request to S3, GCS or Azure means.

obstore's classes of error are too coarse to act on: any 409 is "already exists", and any 404 "not found". So the status
and the provider's code are read from the error's text.
"""

import re
from dataclasses import dataclass

_NO_BUCKET = frozenset(("NoSuchBucket", "ContainerNotFound", "FilesystemNotFound"))
_NO_OBJECT = frozenset(("NoSuchKey", "BlobNotFound", "PathNotFound", "NotFound", ""))
# S3, R2, MinIO and GCS answer a create that lost with the first code, and Azure with one of the others.
_EXISTS = frozenset(((412, "PreconditionFailed"), (412, "ConditionNotMet"), (409, "BlobAlreadyExists")))
_BAD_CREDENTIALS = frozenset(("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "InvalidAuthenticationInfo"))
# S3 gives some of these with 400, or for one key of a bulk delete.
_BUSY = frozenset(("RequestTimeout", "IncompleteBody", "BadDigest", "SlowDown", "InternalError", "ServiceUnavailable"))


@dataclass(eq=False)
class Failure(Exception):
    """One request that did not succeed."""

    cause: str
    status: int = 0
    """The HTTP status, or 0 if none came."""
    code: str = ""
    """The provider's name for the error."""
    broken: bool = False
    """Whether the connection failed."""
    silent: bool = False
    """Whether it failed because nothing moved for too long."""
    not_found: bool = False
    """Whether the bucket's server gave a 404. One from a server of credentials does not count."""

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        text = str(error).partition("\n\nDebug source")[0]
        status = re.search(r"(?:status code: |\(code: )([0-9]{3})", text)
        code = re.search(r"<Code>([\w.]+)</Code>|\(code: ([A-Za-z]+)\)", text)
        # A server's message can repeat the request, with its token. So can the query of a URL.
        cause = re.sub(r"(https?://[^\s?]+)\?\S+", r"\1", text.partition("<Message>")[0])
        cause = re.sub(r"://[^\s/]+@", "://", cause)
        broken = not status and "HTTP error" in text and "builder error" not in text
        if broken and (detail := re.findall(r'message: "([^"]+)"|\b(TimedOut)\b', str(error))):
            cause += f" ({detail[-1][0] or 'timed out'})"
        return cls(
            " ".join(cause.split())[:500],
            status=int(status[1]) if status else 0,
            code=code[1] or code[2] if code else "",
            broken=broken,
            silent=broken and "TimedOut" in str(error),
            not_found=isinstance(error, FileNotFoundError),
        )

    @property
    def no_bucket(self) -> bool:
        return self.code in _NO_BUCKET

    @property
    def wrong_region(self) -> bool:
        return "incorrectly configured region" in self.cause or self.code == "AuthorizationHeaderMalformed"

    @property
    def no_object(self) -> bool:
        return self.not_found and self.code in _NO_OBJECT

    @property
    def past_the_end(self) -> bool:
        """Whether the object ends before the range that was asked for begins."""
        return self.status == 416

    @property
    def exists(self) -> bool:
        """Whether the answer to a create proves that the object exists."""
        return self.status == 304 or (self.status, self.code) in _EXISTS

    @property
    def conflict(self) -> bool:
        """Whether a write met another request. That alone says nothing of what is stored."""
        return self.status in (409, 412)

    @property
    def refused(self) -> bool:
        return self.status in (401, 403) or self.code in _BAD_CREDENTIALS or self.code == "AccessDenied"

    @property
    def temporary(self) -> bool:
        server_error = self.status >= 500 and self.status != 501
        return self.broken or server_error or self.conflict or self.status in (408, 429) or self.code in _BUSY
