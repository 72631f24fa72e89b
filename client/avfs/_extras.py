"""Importing what only an optional extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from avfs._errors import FailedPrecondition


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise missing(extra, purpose, error.name) from None


def missing(extra: str, purpose: str, package: str | None) -> FailedPrecondition:
    hint = f"in avfs's folder, run: pip install '.[{extra}]'"
    return FailedPrecondition(f"{purpose} needs the package {package}", hint)
