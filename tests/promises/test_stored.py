"""A database that an earlier release wrote opens whole.

Each archive in stored/ holds a database folder, and the rows that its views gave when it was written.
`python -m tests.promises.test_stored` adds one for the current storage version. 3-with-actions is 3 after
release 0.1.0 also drained, resumed and reserved nodes, through a stand-in for scontrol.
"""

import json
import random
import signal
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest

from jobtrail.store.migrate import STORAGE_VERSION
from tests.support import night
from tests.support.messages import encoded
from tests.support.site import DERIVED_VIEWS, Site

STORED = Path(__file__).with_name("stored")
FACT_VIEWS = ("samples", "log_lines", "dead_letters", "check_runs", "node_actions")


def rows(site, view, columns="*"):
    with site.database() as database:
        return sorted(database.dicts(f"SELECT {columns} FROM {view}"), key=json.dumps)


@pytest.mark.parametrize("archive", sorted(STORED.glob("*.tar.xz")), ids=lambda path: path.name)
def test_every_row_survives_the_upgrade_and_the_facts_survive_a_rebuild(site, archive):
    with tarfile.open(archive) as packed:
        packed.extractall(site.folder, filter="data")
    written = json.loads((site.folder / "rows.json").read_text())
    for view, expected in written.items():
        assert rows(site, view, ", ".join(expected[0])) == expected, view
    site.run("rebuild")
    for view in written.keys() & FACT_VIEWS:
        assert rows(site, view, ", ".join(written[view][0])) == written[view], view
    assert len(rows(site, "jobs")) == len(written["jobs"])
    assert sum(bool(verdict["corrected_by"]) for verdict in rows(site, "verdicts")) == 1


def test_kills_during_the_upgrade_lose_nothing(site, pytestconfig):
    with tarfile.open(STORED / "3.tar.xz") as packed:
        packed.extractall(site.folder, filter="data")
    chance, most = random.Random(3), 16 if pytestconfig.getoption("--long") else 3
    # Each try begins again with the migration that was cut short, so a later statement is reached each time.
    for statement in range(3, 3 + 4 * most, 4):
        launcher = ("-m", "tests.support.crashing", "schema", str(statement), str(chance.uniform(0, 0.03)))
        with site.process("status", launcher=launcher) as child:
            if child.wait(120) != -signal.SIGKILL:
                break
    assert statement > 7, site.log.read_text()
    for view, expected in json.loads((site.folder / "rows.json").read_text()).items():
        assert rows(site, view, ", ".join(expected[0])) == expected, view


def test_this_storage_version_has_an_archive():
    assert (STORED / f"{STORAGE_VERSION}.tar.xz").exists()


def write_archive():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        site = Site(Path())
        for name, messages in night.feeds().items():
            Path(name).write_bytes(b"".join(encoded(message) + b"\n" for message in messages))
        site.run("ingest", *night.feeds(), "--timezone", "UTC", expect=None)
        site.run("check", "run", "smoke", "--node", "gpu-001", "--", "true")
        with mock.patch("jobtrail.checks.actions.slurm"):
            site.run("node", "drain", "gpu-001", "--reason", "Xid 79")
        job = site.json("jobs")[0]
        site.run("correct", job["job_id"], "--attempt", job["attempt"], "--cause", "network", "--note", "a bad cable")
        Path("rows.json").write_text(json.dumps({view: rows(site, view) for view in (*DERIVED_VIEWS, *FACT_VIEWS)}))
        with tarfile.open(STORED / f"{STORAGE_VERSION}.tar.xz", "x:xz") as packed:
            packed.add("db")
            packed.add("rows.json")


if __name__ == "__main__":
    write_archive()
