import pytest


@pytest.fixture
def ledger(tmp_path):
    """Nothing here depends on the kind of database, so one is enough."""
    return f"sqlite:///{tmp_path}/ledger.db"
