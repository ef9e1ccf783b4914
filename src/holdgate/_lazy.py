"""Late imports: a package's names load on first use, and a missing extra says what to install."""

import sys
from collections.abc import Callable, Mapping


def exports(package: str, modules: Mapping[str, str]) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Build a package's `__getattr__` and `__dir__` from `{module: "names it holds"}`."""
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def __getattr__(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(__import__(f"{package}.{homes[name]}", fromlist=[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    def __dir__() -> list[str]:
        return sorted({*homes, *vars(sys.modules[package])})

    return __getattr__, __dir__


def require(extra: str, *modules: str) -> None:
    """Raise `MissingExtra` unless the top-level `modules` of an optional extra are installed."""
    from importlib.util import find_spec

    for module in modules:
        if sys.modules.get(module) is None and (module in sys.modules or find_spec(module) is None):
            from holdgate.core._errors import MissingExtra

            raise MissingExtra(f"{module} is not installed; install it with: pip install 'holdgate[{extra}]'")
