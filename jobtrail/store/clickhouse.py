"""ClickHouse through clickhouse-connect. The embedded engine and a server differ only in how a client is made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from urllib3.exceptions import HTTPError

from jobtrail.schemas.errors import InputError, StoreError
from jobtrail.schemas.patterns import linear
from jobtrail.store import user_query
from jobtrail.store.user_query import Answer, UserQuery

DEFAULT_DATABASE = "jobtrail"
OLDEST_SERVER = "24.8"

# Several of these defaults have changed between ClickHouse releases, so none is left to chance.
SESSION_SETTINGS: dict[str, Any] = {
    "async_insert": 0,
    "date_time_input_format": "best_effort",
    "date_time_output_format": "iso",
    "do_not_merge_across_partitions_select_final": 1,
    "enable_named_columns_in_function_tuple": 0,
    "input_format_json_ignore_unknown_keys_in_named_tuple": 0,
    "input_format_null_as_default": 0,
    "join_use_nulls": 0,
    "max_partitions_per_insert_block": 0,
    "output_format_arrow_compression_method": "none",
    "output_format_json_escape_forward_slashes": 0,
    "output_format_json_quote_64bit_integers": 0,
}
# Most statements are small, and these would cost each of them a thread, a timer or a compilation.
_EMBEDDED_SETTINGS = dict.fromkeys(
    (
        *("compile_aggregate_expressions", "compile_expressions", "compile_sort_description"),
        *("input_format_parallel_parsing", "output_format_parallel_formatting"),
        *("query_profiler_cpu_time_period_ns", "query_profiler_real_time_period_ns"),
    ),
    0,
)
_READ_ONLY_SETTINGS = {
    "cancel_http_readonly_queries_on_client_close": 1,
    # Otherwise a server reports a late error inside the result, after it has answered that all is well.
    "wait_end_of_query": 1,
}


class ClickHouse:
    def __init__(self, connect: Callable[[], Client], database: str) -> None:
        self._connect = connect
        self._database = database
        # A client runs one statement at a time, so a shared one would let a slow query block inserts.
        self._idle: LifoQueue[Client] = LifoQueue()
        self._created = False

    def query(self, sql: str, parameters: dict[str, Any], output: str | None) -> bytes:
        with self._client() as client:
            if output is None:
                client.command(sql, parameters or None)
                return b""
            return client.raw_query(sql, parameters or None, fmt=output)

    def user_query(self, query: UserQuery, is_abandoned: Callable[[], bool]) -> Answer:
        return user_query.run(self, query, is_abandoned)

    def read_only_query(self, sql: str, output: str, settings: dict[str, Any]) -> bytes:
        # A session cannot leave read-only mode, so this client is not used again.
        with self._client(reuse=False) as client:
            for name, value in (settings | _READ_ONLY_SETTINGS).items():
                client.set_client_setting(name, value)
            # A user whose profile is already read-only may not change the mode, not even to a stricter one.
            if client.server_settings["readonly"].value == "0":
                client.set_client_setting("readonly", 1)
            return client.raw_query(sql, fmt=output)

    def insert(self, table: str, columns: list[str], data: bytes, data_format: str) -> None:
        with self._client() as client:
            client.raw_insert(table, columns, data, fmt=data_format)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    @contextmanager
    def _client(self, reuse: bool = True) -> Iterator[Client]:
        try:
            client = self._take()
            try:
                yield client
            finally:
                if reuse:
                    self._idle.put(client)
                else:
                    client.close()
        except (ClickHouseError, HTTPError, OSError) as error:
            raise StoreError(f"ClickHouse: {_without_noise(str(error))}") from None

    def _take(self) -> Client:
        try:
            return self._idle.get_nowait()
        except Empty:
            client = self._connect()
        if not client.min_version(OLDEST_SERVER):
            raise InputError(
                f"the ClickHouse server is {client.server_version}, and jobtrail needs {OLDEST_SERVER} or later"
            )
        # Asking first lets a user without the right to create databases use one that exists.
        if not self._created and not client.command(f"EXISTS DATABASE {self._database}"):
            client.command(f"CREATE DATABASE IF NOT EXISTS {self._database}")
        self._created = True
        client.database = self._database
        return client


def _without_noise(message: str) -> str:
    message = linear(r"Code: \d+\. DB::Exception: | \(version [^()]*(?:\([^()]*\))?\)").sub("", message).strip()
    # The end is kept, because it names the kind of error.
    return message if len(message) <= 1000 else f"{message[:900]} … {message[-90:]}"


def embedded(data: Path, config: Path) -> ClickHouse:
    # The driver would send a statement for each setting, and together those take longer than most queries.
    settings = ", ".join(f"{name} = '{value}'" for name, value in (SESSION_SETTINGS | _EMBEDDED_SETTINGS).items())

    def connect() -> Client:
        options = {"config-file": str(config)}
        client = clickhouse_connect.get_client(interface="chdb", path=str(data), chdb_options=options)
        client.command(f"SET {settings}")
        return client

    return ClickHouse(connect, DEFAULT_DATABASE)


def server(url: str) -> ClickHouse:
    """`https://user:password@host:8443/database?ca_cert=/path`"""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise InputError("the --db URL is malformed: percent-encode special characters in its password") from None
    database = parts.path.strip("/") or DEFAULT_DATABASE
    options: dict[str, Any] = dict(parse_qsl(parts.query))
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError("--db takes a folder, or a URL such as https://user:password@host:8443/jobtrail")
    if not linear(r"[A-Za-z_]\w*").fullmatch(database):
        raise InputError("the database name in the --db URL may have only letters, digits and underscores")
    if options.keys() - {"ca_cert", "client_cert", "client_cert_key"}:
        raise InputError("the --db URL takes only the options ca_cert, client_cert and client_cert_key")
    if parts.password and "client_cert" in options:
        # Otherwise the driver logs in with the certificate, and never sends the password.
        options["tls_mode"] = "strict"

    def connect() -> Client:
        return clickhouse_connect.get_client(
            interface=parts.scheme,
            host=parts.hostname,
            port=port or (8443 if parts.scheme == "https" else 8123),
            username=unquote(parts.username or "default"),
            password=unquote(parts.password or ""),
            settings=SESSION_SETTINGS,
            autogenerate_session_id=False,
            **options,
        )

    return ClickHouse(connect, database)
