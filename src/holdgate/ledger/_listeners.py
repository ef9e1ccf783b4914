"""Those in this process who hear of each event as soon as it is committed."""

import weakref
from collections.abc import Callable, Sequence

from holdgate.core._errors import describe
from holdgate.ledger._records import Event


class EventListener:
    """Hears the events of one gate in one ledger, and those of no gate, for as long as this object lives."""

    def __init__(self, url: str, gate: str, functions: Sequence[Callable[[Event], object]]) -> None:
        self.url, self.gate, self.functions = url, gate, functions
        key = id(self)
        _listeners[key] = weakref.ref(self, lambda gone: _listeners.pop(key, None))


_listeners: dict[int, weakref.ref[EventListener]] = {}


def listeners_of(url: str) -> list[EventListener]:
    return [each for ref in list(_listeners.values()) if (each := ref()) and each.url == url]


def tell(listeners: Sequence[EventListener], events: Sequence[Event]) -> None:
    """A function hears each event once, however many gates were given it. Its failure changes nothing."""
    import logging

    from holdgate.core._sync_async import call_anywhere

    for event in events:
        told: list[object] = []
        for function in (f for each in listeners if event.gate in (None, each.gate) for f in each.functions):
            if function not in told:
                told.append(function)
                try:
                    call_anywhere(function, event)
                except Exception as error:
                    logging.getLogger("holdgate").warning("on_event failed on event %s: %s", event.seq, describe(error))
