"""Importing what only an optional extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from avfs._errors import FailedPrecondition


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise FailedPrecondition(
            f"{purpose} needs the package {error.name}", f"in avfs's folder, run: pip install '.[{extra}]'"
        ) from None
