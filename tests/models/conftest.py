import pytest


@pytest.fixture
def ledger(tmp_path):
    """One kind of database is enough, except where a test asks for both."""
    return f"sqlite:///{tmp_path}/ledger.db"
