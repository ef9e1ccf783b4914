"""One connection to a ledger's database, which takes the same SQL whichever database that is.

Values are always bound, as `:name`. A collection is bound as `IN :name`.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from holdgate.ledger._records import Event

NOW = "database_now()"
"""In SQL, seconds since 1970 by the database's clock, so that machines whose clocks differ agree on deadlines."""

IDENTITY = "database_identity()"
"""In SQL, a text that differs in a copy which was restored."""

MIGRATION_LOCK = "migration"

Row = tuple[Any, ...]

PAGE = 200
"""How many rows are read or changed at a time, where there may be very many."""

_ENCODERS = {only: json.JSONEncoder(ensure_ascii=only, separators=(",", ":")) for only in (False, True)}


class Queries(ABC):
    """The ways to read, on one connection or on whichever of a pool is free."""

    @abstractmethod
    def rows(self, sql: str, /, **values: Any) -> list[Row]: ...

    def column(self, sql: str, /, **values: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, **values)]

    def value(self, sql: str, /, **values: Any) -> Any:
        """The first value of a query's first row, or None."""
        rows = self.rows(sql, **values)
        return rows[0][0] if rows else None

    def paged(self, sql: str, /, past: object = 0, **values: Any) -> Iterator[Row]:
        """Read a page at a time. The query must be ordered by its first column, and go on from `:past` in that."""
        while True:
            yield from (rows := self.rows(f"{sql} LIMIT {PAGE}", past=past, **values))
            if len(rows) < PAGE:
                return
            past = rows[-1][0]

    def batched(self, sql: str, members: Sequence[str], /, **values: Any) -> Iterator[Row]:
        """Read a query that has `IN :batch`, for any number of members."""
        for start in range(0, len(members), PAGE):
            yield from self.rows(sql, batch=members[start : start + PAGE], **values)


class Connection(Queries):
    is_sqlite: ClassVar[bool]
    dialect: ClassVar[Mapping[str, str]]
    """How this database spells `serial`, `bytes` and `without_rowid` where a table is defined."""

    ascii_only = False
    """Whether the database is not in UTF-8, and so cannot hold every character."""
    events: "list[Event] | None" = None
    """The events of the open transaction, if anybody listens."""
    has_erased = False
    """Whether the open transaction has erased a value, which must then leave the database's log too."""

    def run(self, sql: str, /, **values: Any) -> int:
        """Run a statement, and return how many rows it changed."""
        changed: int = self._cursor(sql, values).rowcount
        return changed

    def rows(self, sql: str, /, **values: Any) -> list[Row]:
        rows: list[Row] = self._cursor(sql, values).fetchall()
        return rows

    def insert(self, table: str, row: Mapping[str, Any]) -> None:
        self.execute(insertion(table, *row), row)

    def json(self, value: Any) -> str | None:
        """JSON as text, which keeps key order. NUL and lone surrogates, which databases refuse, stand as escapes."""
        if value is None:
            return None
        return _ENCODERS[self.ascii_only].encode(value).encode(errors="backslashreplace").decode()

    @abstractmethod
    def execute(self, sql: str, values: Mapping[str, Any]) -> Any:
        """Send a statement that binds no collection, and return the driver's cursor."""

    @abstractmethod
    def append(self, table: str, row: Mapping[str, Any]) -> int:
        """Insert a row, and return the `seq` that it got."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def begin(self, lock: str | None) -> None:
        """Start a durable transaction that writes, after every other that has asked for the same lock."""

    def outdate_copies(self) -> None:
        """Say that a copy from before this transaction could run a call that must not run, and so must be noticed.

        PostgreSQL has nothing to do, since it tells a copy by its database.
        """

    def commit(self) -> None:
        self.run("COMMIT")

    @abstractmethod
    def rows_under(self, lock: str, sql: str) -> list[Row]:
        """Run a query whose answer stays true until this transaction ends, if its writers begin with `lock`."""

    def wait_for_writers(self, table: str) -> None:
        """Wait until each transaction that has drawn a `seq` in a table has ended. Later ones do not count.

        SQLite has nothing to do, since its one writer commits its rows in the order of their numbers.
        """

    def empty_log(self, seconds: float) -> bool:
        """Drop the earlier versions of rows that lie in a file of ours, waiting so long for those who read them."""
        return True

    def is_alive(self) -> bool:
        """Whether a connection that has lain idle still works."""
        return True

    @abstractmethod
    def reset(self) -> bool:
        """Roll back what is open, and say whether the connection can be used again."""

    @abstractmethod
    def close(self) -> None: ...

    def _cursor(self, sql: str, values: dict[str, Any]) -> Any:
        for name in _names_in(sql, "IN :"):
            members = {f"{name}_{index}": member for index, member in enumerate(values.pop(name))}
            listed = ", ".join(f":{key}" for key in members) or "NULL"
            sql = re.sub(rf"IN :{name}\b", f"IN ({listed})", sql)
            values |= members
        return self.execute(sql, values)


def all_given(tests: Iterable[str], values: Mapping[str, Any]) -> str:
    """Join the tests of an optional filter with AND. One that binds a value of None is left out."""
    absent = {name for name, value in values.items() if value is None}
    return " AND ".join(test for test in tests if absent.isdisjoint(_names_in(test, ":"))) or "1 = 1"


def from_json(text: str | None) -> Any:
    return None if text is None else json.loads(text)


@lru_cache
def insertion(table: str, *columns: str) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES (:{', :'.join(columns)})"


@lru_cache(maxsize=1024)
def _names_in(sql: str, after: str) -> frozenset[str]:
    return frozenset(re.findall(rf"{after}(\w+)", sql))
