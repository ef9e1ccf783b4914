import pytest

from holdgate import Approvals
from tests.adapters.drivers import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def inbox():
    """The default ledger, which is the test's own."""
    with Approvals() as approvals:
        yield approvals
