"""Servers. The web inbox can be mounted in your own application; the gateway and the hook are commands."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.runtime.review._reviewers import Reviewer as Reviewer
    from holdgate.serve._inbox import inbox_app as inbox_app
else:
    __getattr__, __dir__ = exports(__name__)
