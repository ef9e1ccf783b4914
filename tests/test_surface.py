from tests.support import ROOT
from tests.surface import surface


def test_the_public_surface_only_grows_and_only_on_purpose():
    released, present = set((ROOT / "tests" / "surface.txt").read_text().splitlines()), set(surface())

    assert sorted(released - present) == [], "these were released, so they must keep working"
    assert sorted(present - released) == [], "to keep these for good: python -m tests.surface > tests/surface.txt"
