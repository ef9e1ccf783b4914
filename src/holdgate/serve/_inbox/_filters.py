"""From an address's query to a search, for the pages and the API alike."""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

from holdgate.core._result import Status
from holdgate.core._text import quote, suggest, visible
from holdgate.ledger._search import MARKS, Search

_EXACT = ("tool", "gate", "thread", "principal")
FILTERS = ("q", *_EXACT, "status", "since", "until", "offset")
_MOST_WORDS, _LONGEST_TEXT = 20, 1000


def search_from(query: QueryParams, statuses: Collection[Status]) -> Search:
    """Turn a query into a search.

    `statuses` are those to find where the query names none. An empty parameter is as none.
    """
    text, zone = query.get("q", ""), _zone(query.get("offset") or "0")
    if len(text) > _LONGEST_TEXT or len(text.split()) > _MOST_WORDS:
        raise HTTPException(
            400, f"the search is too long; give up to {_MOST_WORDS} words, in {_LONGEST_TEXT} characters"
        )
    tool, gate, thread, principal = (visible(query.get(name, "")) or None for name in _EXACT)
    words = _status_words(query)
    return Search(
        statuses=[Status(word) for word in words if word not in MARKS] if words else statuses,
        marks=[word for word in words if word in MARKS],
        text=text.strip(),
        tool=tool,
        gates=None if gate is None else [gate],
        thread=thread,
        principal=principal,
        since=_moment(query, "since", zone, timedelta()),
        until=_moment(query, "until", zone, timedelta(days=1)),
    )


def _status_words(query: QueryParams) -> list[str]:
    words, known = ",".join(query.getlist("status")).replace(",", " ").split(), [*map(str, Status), *MARKS]
    if unknown := [word for word in words if word not in known]:
        raise HTTPException(400, f"{quote(unknown[0])} is no status; {suggest(unknown[0], known)}")
    return words


def _zone(offset: str) -> tzinfo:
    try:
        return timezone(timedelta(minutes=int(offset)))
    except (ValueError, OverflowError):
        raise HTTPException(400, f"offset is {quote(offset)}; give the minutes ahead of {UTC}, such as -300") from None


def _moment(query: QueryParams, name: str, zone: tzinfo, into_the_day: timedelta) -> float | None:
    if not (text := query.get(name, "").strip()):
        return None
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time(), zone).timestamp() + into_the_day.total_seconds()
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    raise HTTPException(400, f"{name} is {quote(text)}; write it as 2026-08-21 or 2026-08-21T09:30:00Z")
