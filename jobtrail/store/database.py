"""The handle that every query goes through: typed rows out, records or Arrow tables in."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec

from jobtrail.store.scope import EVERYTHING, Scope
from jobtrail.store.user_query import Answer, UserQuery

# A command that reads a few rows is spared its import.
if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

# A ClickHouse server limits each parameter of a request to 128 KiB.
MAX_IDS = 5000
MAX_HOSTS = 1000

_ENCODER = msgspec.json.Encoder()


class Backend(Protocol):
    """ClickHouse itself, or the service that holds an embedded folder. Safe to call from any thread."""

    def query(self, sql: str, parameters: dict[str, Any], output: str | None) -> bytes: ...

    def user_query(self, query: UserQuery, is_abandoned: Callable[[], bool]) -> Answer: ...

    def insert(self, table: str, columns: list[str], data: bytes, data_format: str) -> None: ...

    def close(self) -> None: ...


class Database:
    """Values are always bound on the server, as `{name:Type}`. `Time` is short for our timestamp type."""

    def __init__(self, backend: Backend, scope: Scope = EVERYTHING, empty_tables: frozenset[str] = frozenset()) -> None:
        self.backend, self.scope = backend, scope
        # Those that a stamp (stamps.py) found empty. Their readers skip the query.
        self.empty_tables = empty_tables

    @property
    def whole(self) -> "Database":
        """For what surrounds a job that has already been found in scope."""
        return Database(self.backend)

    def of_cluster(self, cluster: str | None) -> "Database":
        return self if cluster is None else Database(self.backend, Scope(cluster, self.scope.owners))

    def execute(self, sql: str, **parameters: Any) -> None:
        self._query(sql, parameters, None)

    def rows(self, row_type: type[T], sql: str, **parameters: Any) -> list[T]:
        rows: list[T] = _decoder(row_type).decode_lines(self._query(sql, parameters, "JSONEachRow"))
        return rows

    def dicts(self, sql: str, **parameters: Any) -> list[dict[str, Any]]:
        """For a query whose columns are not known in advance. Anything that is shown or acted on uses `rows`."""
        return self.rows(dict, sql, **parameters)

    def tuples(self, row_type: type[T], sql: str, **parameters: Any) -> list[T]:
        rows: list[T] = _decoder(row_type).decode_lines(self._query(sql, parameters, "JSONCompactEachRow"))
        return rows

    def column(self, value_type: type[T], sql: str, **parameters: Any) -> list[T]:
        return [row[0] for row in self.tuples(tuple[value_type], sql, **parameters)]  # type: ignore[valid-type]

    def arrow(self, sql: str, **parameters: Any) -> "pa.Table | None":
        import pyarrow as pa

        data = self._query(sql, parameters, "ArrowStream")
        return pa.ipc.open_stream(data).read_all() if data else None

    def user_query(self, query: UserQuery) -> Answer:
        """A statement that somebody typed. It can read any table and change nothing."""
        return self.backend.user_query(query, is_abandoned=lambda: False)

    def write(self, table: str, records: Sequence[msgspec.Struct]) -> None:
        if records:
            self.backend.insert(
                table, list(records[0].__struct_fields__), _ENCODER.encode_lines(records), "JSONEachRow"
            )

    def write_arrow(self, table: str, rows: "pa.Table") -> None:
        import pyarrow as pa

        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
        self.backend.insert(table, rows.column_names, sink.getvalue().to_pybytes(), "ArrowStream")

    def _query(self, sql: str, parameters: dict[str, Any], output: str | None) -> bytes:
        bound = {name: _plain(value) for name, value in (parameters | self.scope.bound()).items()}
        return self.backend.query(self.scope.narrow(sql).replace(":Time}", ":DateTime64(3, 'UTC')}"), bound, output)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "milliseconds")
    if isinstance(value, set | frozenset | tuple | list):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, str) else value


# Not strict, so that ClickHouse's 0 and 1 read as booleans.
_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(partial(msgspec.json.Decoder, strict=False))


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
