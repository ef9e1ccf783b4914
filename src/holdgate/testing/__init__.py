"""Helpers for your own tests. They need no test framework, and fail with `AssertionError`."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.testing._assertions import assert_enums_match as assert_enums_match
    from holdgate.testing._assertions import assert_no_op as assert_no_op
    from holdgate.testing._assertions import assert_well_wired as assert_well_wired
    from holdgate.testing._stand_ins import ScriptedModel as ScriptedModel
    from holdgate.testing._stand_ins import temporary_gate as temporary_gate
else:
    __getattr__, __dir__ = exports(__name__)
