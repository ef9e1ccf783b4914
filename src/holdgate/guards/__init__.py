"""Guards: checks that see the principal, the state and the history, and can only hold or deny a call."""

from typing import TYPE_CHECKING

from holdgate._lazy import exports

if TYPE_CHECKING:
    from holdgate.guards._budget import Budget as Budget
    from holdgate.guards._budget import Rate as Rate
    from holdgate.guards._guard import Guard as Guard
    from holdgate.guards._needs import Needs as Needs
    from holdgate.guards._objections import Deny as Deny
    from holdgate.guards._objections import Hold as Hold
    from holdgate.guards._order import After as After
    from holdgate.guards._order import NotAfter as NotAfter
    from holdgate.guards._origin import Origin as Origin
else:
    __getattr__, __dir__ = exports(__name__)
