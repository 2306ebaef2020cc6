import re
from datetime import UTC, datetime, timedelta

from jobtrail.ingest.pipeline import Pipeline
from jobtrail.schemas.settings import RetentionSettings, Settings
from jobtrail.store import retention, rows
from jobtrail.store.clickhouse import SESSION_SETTINGS
from jobtrail.store.listings import JobFilter, Selection, job_rows
from jobtrail.store.migrate import MIGRATIONS, STORAGE_VERSION, statements
from tests.support import night
from tests.support.broker import free_port
from tests.support.messages import decode, end, log, sample, start, xid
from tests.support.site import Site

NEXT_YEAR = max(datetime.now(UTC), datetime(2027, 1, 1, tzinfo=UTC)) + timedelta(days=365)


def expire(site, now):
    with site.database() as database:
        return retention.expire(database, RetentionSettings(), now)


def test_a_newer_database_is_refused(site):
    with site.database() as database:
        database.execute(f"INSERT INTO schema_versions (version) VALUES ({STORAGE_VERSION + 1})")
    assert "upgrade jobtrail" in site.run("jobs", expect=2).err


def test_a_migration_that_was_cut_short_is_run_again_and_loses_nothing(site):
    site.feed(xid("n1", 0, 79))
    with site.database() as database:
        database.execute("TRUNCATE TABLE schema_versions")
        database.execute("DROP VIEW health_events")
    assert len(site.json("events")) == 1


def test_the_engine_has_our_settings_and_room_to_delete_from_many_parts_at_once(site):
    with site.database() as database:
        settings = dict(database.tuples(tuple[str, str], "SELECT name, value FROM system.settings"))
        room = "SELECT value FROM system.metrics WHERE metric = 'BackgroundMergesAndMutationsPoolSize'"
        assert database.column(int, room)[0] >= 32
    assert {name: str(value) for name, value in SESSION_SETTINGS.items()}.items() <= settings.items()


def test_a_backfill_survives_and_so_does_a_day_with_work_owed(site):
    site.feed(sample("n1", -10 * 365 * 1440, "GPU_UTIL", 5))
    assert expire(site, datetime.now(UTC)) == 0
    with site.database() as database:
        Pipeline(database, Settings()).store(decode(sample("n1", 0, "GPU_UTIL", 6)))
    assert expire(site, NEXT_YEAR) == 1
    assert site.sql("SELECT value FROM samples") == [{"value": 6}]


def test_what_was_derived_outlives_raw_facts_a_rebuild_and_a_straggler(site):
    site.ingest(*(site.file(name, [line.decode() for line in lines]) for name, lines in night.feeds().items()))
    before = site.snapshot()
    assert expire(site, NEXT_YEAR) == 2
    assert site.sql("SELECT (SELECT count() FROM samples) + (SELECT count() FROM log_lines) AS raw") == [{"raw": 0}]
    site.run("rebuild")
    assert site.snapshot() == before
    site.feed(sample("n1", 12, "GPU_UTIL", 100), log("n1", 10, "Started Session 10 of User root.", "systemd"))
    assert site.snapshot() == before
    site.feed(xid("n1", 11, 63))
    assert {event["code"] for event in site.json("events", "--node", "n1")} >= {63, 119}


def test_commands_reach_the_service_however_long_the_folders_path(tmp_path):
    site = Site(tmp_path / ("long" * 40))
    with site.service():
        site.feed(xid("n1", 0, 79))
        assert site.json("events")[0]["code"] == 79
        assert "only reads" in site.run("sql", "DROP TABLE log_facts", expect=2).err.lower()


def test_an_unreachable_server_is_named_without_its_password(tmp_path):
    error = Site(tmp_path, f"http://ops:hunter2@127.0.0.1:{free_port()}/jobtrail").run("jobs", expect=1).err
    assert "127.0.0.1" in error
    assert "hunter2" not in error


def test_a_replicated_database_gets_only_replicated_tables(site):
    tables = [one for version in MIGRATIONS for one in statements(version, True) if one.startswith("CREATE TABLE")]
    with site.database() as database:
        parsed = [database.column(str, "SELECT formatQuery({text:String})", text=table)[0] for table in tables]
        engines = database.column(str, "SELECT name FROM system.table_engines WHERE supports_replication")
    assert {re.search(r"ENGINE = (\w+)", table)[1] in engines for table in parsed} == {True}


def test_every_table_syncs_its_inserts(site):
    synced = "SELECT DISTINCT engine_full LIKE '%fsync_after_insert = 1%' AS synced FROM system.tables"
    assert site.sql(f"{synced} WHERE database = currentDatabase() AND engine LIKE '%MergeTree'") == [{"synced": 1}]


def test_the_correlators_lag_is_the_age_of_the_oldest_owed_work(site):
    site.feed(xid("n1", 0, 79))
    assert site.json("status")["correlator_lag_seconds"] == 0
    with site.database() as database:
        database.execute("INSERT INTO marks (id, kind, written) SELECT 'a', 'jobs', now() - 7200")
    status = site.json("status")
    assert 7200 <= status["correlator_lag_seconds"] < 8000
    assert "Verdicts are 2.0 h behind" in " ".join(status["diagnosis"])


def test_a_page_that_is_taken_from_the_newest_jobs_is_the_one_that_all_jobs_give(site, monkeypatch):
    monkeypatch.setattr(rows, "_OLDEST_OF_THE_NEWEST", rows._OLDEST_OF_THE_NEWEST.replace(str(rows._NEWEST), "3"))
    site.feed(*(start(job, 0, user=f"u{job % 3}") for job in range(1, 10)))
    pages = [site.json("jobs", "--limit", 3, *only) for only in ((), ("--user", "u1"))]
    assert [[row["job_id"] for row in page] for page in pages] == [[7, 8, 9], [1, 4, 7]]


def test_a_page_of_a_nodes_jobs_is_a_part_of_the_whole_list(site):
    elsewhere = [start(4, 20, "n2"), end(4, 25, "COMPLETED")]
    site.feed(
        *(one for job in range(1, 7) for one in (start(job, job, f"n{job % 2},n9"), end(job, 9, "NODE_FAIL"))),
        *(*elsewhere, start(2, 20, "n0"), end(2, 25, "COMPLETED")),
    )
    with site.database() as database:
        on_node = job_rows(database, Selection(), JobFilter(host="n0"))
        whole = on_node.fetch()
        assert [(row.job_id, row.attempt) for row in whole] == [(6, 1), (4, 1), (2, 2), (2, 1)]
        assert (on_node.first_page(3), on_node.fetch(2, 1), on_node.count()) == ((whole[:3], 4), whole[1:3], 4)
        assert on_node.matching(["completed"], [], ["state"]).first_page(3) == ([whole[2]], 1)
        assert on_node.sorted_by("state", descending=False).first_page(1) == ([whole[2]], 4)
        assert job_rows(database, Selection(), JobFilter(host="n7")).first_page(3) == ([], 0)
