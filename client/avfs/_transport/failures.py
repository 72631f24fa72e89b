"""How an attempt fails, on either kind of channel."""

from avfs import _errors


class Disconnected(Exception):
    """The daemon gave no answer. Unless `sent`, it certainly never saw the request."""

    def __init__(self, details: str, *, sent: bool) -> None:
        super().__init__(details)
        self.sent = sent


def refusal(name: str, details: str) -> _errors.Error:
    message, _, hint = details.partition("\nhint: ")
    return _errors.named(name)(message, hint)


def plain_refusal(content: bytes) -> _errors.Error:
    name, _, details = content.decode().partition("\n")
    return refusal(name, details)


def went_away(address: str) -> _errors.Unreachable:
    return _errors.Unreachable(
        f"the daemon at {address} went away during the request",
        "a change may or may not have been made; give it a request id to make trying again safe",
    )
