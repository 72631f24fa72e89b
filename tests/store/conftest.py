from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.store.sample import Store, checked_store


@pytest.fixture
def store(tmp_path: Path) -> Iterator[Store]:
    yield from checked_store(tmp_path / "store")
