"""Rules of the source's shape that import-linter cannot check."""

import ast
import importlib
import inspect
import re

import pytest

from tests.support import ROOT

SOURCE = ROOT / "src" / "holdgate"
TREES = {str(path.relative_to(SOURCE)): ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}
OF_NAMED_TUPLES = {"_replace", "_asdict", "_fields", "_make"}
OF_OTHER_LIBRARIES = {"ctx.session._connection", "ctx._approvals", "tool._run"}


def defined_attributes(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for item in node.body:
                targets = getattr(item, "targets", None) or [getattr(item, "target", item)]
                yield from (getattr(target, "id", getattr(target, "name", "")) for target in targets)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node):
            yield node.attr


def is_own(attribute):
    return ast.unparse(attribute.value) in ("self", "cls", "super()")


def test_no_file_reaches_into_the_private_attributes_of_another():
    defined = {file: set(defined_attributes(tree)) for file, tree in TREES.items()}
    ours = {name for names in defined.values() for name in names if name.startswith("_") and "__" not in name}

    assert not [
        f"{file}:{node.lineno} {ast.unparse(node)}"
        for file, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr in ours - defined[file] - OF_NAMED_TUPLES
        and not is_own(node)
        and ast.unparse(node) not in OF_OTHER_LIBRARIES
    ]


@pytest.mark.parametrize("name", ["holdgate", "holdgate.guards", "holdgate.models", "holdgate.policy"])
def test_a_package_offers_what_it_lists_for_type_checkers_and_nothing_else(name):
    package, starred = importlib.import_module(name), {}
    listed = re.findall(r"(?m)^    from .* as (\w+)$", inspect.getsource(package))
    exec(f"from {name} import *", starred)

    assert sorted(listed) == package.__all__ == sorted(starred.keys() - {"__builtins__"})
    assert set(listed) <= set(dir(package))
    assert not hasattr(package, "no_such_name")
