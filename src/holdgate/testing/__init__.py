"""Helpers for your own tests. They need no test framework, and fail with `AssertionError`."""

from holdgate.testing._assertions import assert_enums_match, assert_no_op, assert_well_wired
from holdgate.testing._gate import temporary_gate
from holdgate.testing._model import ScriptedModel

__all__ = ["ScriptedModel", "assert_enums_match", "assert_no_op", "assert_well_wired", "temporary_gate"]
