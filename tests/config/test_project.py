from pathlib import Path

import pytest

from holdgate.config._project import project_of


def make(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ([], "a/b/c"),
        (["a/holdgate.toml"], "a"),
        (["a/.git/HEAD"], "a"),
        (["a/holdgate.toml", "a/b/.git"], "a/b"),
        (["a/.git/HEAD", "a/b/holdgate.toml"], "a/b"),
    ],
)
def test_a_project_is_the_nearest_folder_with_settings_or_a_work_tree(tmp_path, marks, expected):
    make(tmp_path, "a/b/c/file", *marks)
    (tmp_path / "link").symlink_to("a/b/c")

    assert project_of("a/b/c") == project_of("link") == str(tmp_path / expected)


@pytest.mark.parametrize("mark", [".git/HEAD", "holdgate.toml"])
def test_home_is_not_the_project_of_every_folder_below_it(mark):
    home = Path.home()
    make(home, mark, "notes/file")

    assert project_of(home / "notes") == str(home / "notes")
    assert project_of(home) == str(home)
