import itertools

import pytest

from support.commands import Open


@pytest.fixture
def session(supervisor, tmp_path):
    """`session(manifest)` opens one."""
    numbers = itertools.count()
    return lambda granted, **options: Open(supervisor, tmp_path / f"open{next(numbers)}", granted, **options)
