import pytest

from tests.builtin.support import gate_with


@pytest.fixture
def gate():
    with gate_with() as gate:
        yield gate


@pytest.fixture
def outside(tmp_path_factory):
    """A temporary folder that is not a working folder."""
    return tmp_path_factory.mktemp("outside")
