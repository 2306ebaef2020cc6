"""ClickHouse: migrations, writes and queries. All SQL lives here.

connect.py opens what `--db` names and migrates it (migrate.py, migrations/). The result is a `Database`
(database.py), which binds parameters and decodes typed rows. Behind it is either ClickHouse itself, embedded or on a
server (clickhouse.py), or the running service, reached through a socket in the embedded folder (local_socket.py).

The other modules are plain functions that take a `Database`, grouped by what they hold:

- facts.py and job_output.py store what the feeds said. Every write is safe to repeat.
- work_queue.py holds what the correlator has still to do, and outbox.py the notifications still to be sent.
- derived.py, rollups.py, gpu_series.py and node_folds.py hold what is computed from the facts. Each row is replaced
  whole by a later version, which stamps.py gives. recent_loads.py has the fleet's last minutes, for the sweep.
- listings.py, dashboards.py, fleet.py and clusters.py read for commands and pages, and checks.py serves the health checks.
- user_query.py runs `jobtrail sql`, once sql_guard.py has found that the query only reads.

Tables are private. The views over them are public, and docs/sql.md describes them.
"""
