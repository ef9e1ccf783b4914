"""Helpers for your own tests. They need no test framework, and fail with `AssertionError`."""

from holdgate.testing._assertions import assert_enums_match, assert_no_op, assert_well_wired
from holdgate.testing._stand_ins import ScriptedModel, temporary_gate

__all__ = ["ScriptedModel", "assert_enums_match", "assert_no_op", "assert_well_wired", "temporary_gate"]
