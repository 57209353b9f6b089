from contextlib import closing

import pytest

from tests.faults.stack import SmallDisk
from tests.watching import User


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    assert user.attempts_to_leave_loopback == []


@pytest.fixture
def disk(tmp_path):
    with closing(SmallDisk(tmp_path / "disk")) as disk:
        yield disk
