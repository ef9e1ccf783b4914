"""Importing the registries and gates that holdgate.toml names."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NamedTuple

from holdgate.config._load import Config
from holdgate.core._errors import ConfigError, describe
from holdgate.core._json import digest
from holdgate.core._text import quote, suggest
from holdgate.core.registries._registry import Registry
from holdgate.runtime._gate import Gate
from holdgate.runtime._setup import settings_aside


def import_tools(config: Config, entry: str) -> Registry | Gate:
    found: Registry | Gate = _named(
        config, "tools", entry, "registry or Gate", lambda it: isinstance(it, Registry | Gate)
    )
    return found


def import_guard(config: Config, entry: str) -> Any:
    return _named(config, "guards", entry, "function", callable)


def _named(config: Config, key: str, entry: str, noun: str, fits: Callable[[object], bool]) -> Any:
    """Resolve `file.py:name` or `package.module:name`."""

    def fault(message: str) -> ConfigError:
        return config.error((key,), f"{quote(entry)}: {message}")

    source, _, name = entry.rpartition(":")
    if not source or not name:
        raise fault('name the module and the object in it, as in "desk.py:tools"')
    if source.endswith(".py") and not os.path.isfile(config.resolve(source)):
        raise fault(f"there is no file {config.resolve(source)}; paths start at the folder of holdgate.toml")
    try:
        with settings_aside():  # They are about to be laid over that Gate.
            module = _import(source, config)
    except (Exception, SystemExit) as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_own(frame.filename, config.folder)]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise fault(f"importing it failed{where}: {describe(error)}") from error
    found = getattr(module, name, None)
    if not fits(found):
        usable = [other for other, value in vars(module).items() if fits(value)]
        raise fault(f"{quote(name)} is no {noun} of that module; {suggest(name, usable)}")
    return found


def _import(source: str, config: Config) -> ModuleType:
    is_file, path = source.endswith(".py"), config.resolve(source)
    # Last, so that a file in the project cannot stand in for a library.
    if (finder := _ProjectFinder(os.path.dirname(path) if is_file else config.folder)) not in sys.meta_path:
        sys.meta_path.append(finder)
    return _import_file(path) if is_file else importlib.import_module(source)


def _import_file(path: str) -> ModuleType:
    name = os.path.basename(path).removesuffix(".py")
    if name in sys.stdlib_module_names or getattr(sys.modules.get(name), "__file__", path) != path:
        name = f"{name}_{digest(path)[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError(f"{path} is no Python module")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


class _ProjectFinder(NamedTuple):
    """Finds a project's modules for the project's own code only.

    Libraries try optional imports, such as `org`. On `sys.path`, a file of that name that an agent wrote would run.
    """

    folder: str

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
        importer = next((file for file in files if "importlib" not in file.removeprefix(self.folder)), "")
        wanted = path is None and (importer == __file__ or _is_own(importer, self.folder))
        return PathFinder.find_spec(name, [self.folder]) if wanted else None


def _is_own(file: str, folder: str) -> bool:
    """Whether a file is the project's own code. Python itself may be installed in the project, as with conda."""
    installed = file.startswith(os.path.dirname(os.__file__) + os.sep) or "-packages" + os.sep in file[len(folder) :]
    return file.startswith(folder + os.sep) and not installed


def loaded_files(folder: str) -> list[str]:
    """The project's modules that this process has imported. They run as part of the gate."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [file for file in files if isinstance(file, str) and _is_own(file, folder)]
