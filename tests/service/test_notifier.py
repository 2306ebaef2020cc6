import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import pytest

from jobtrail.rca.correlator import Correlator
from jobtrail.schemas.facts import MarkKind
from jobtrail.schemas.settings import Settings
from jobtrail.store import marks, outbox
from tests.support.messages import T0, end, start, working, xid


@pytest.fixture
def webhook(site):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.status = [], 200
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site.configure(f'[notify]\nwebhook = "http://127.0.0.1:{server.server_port}/hook?token=hunter2"')
        yield server
        server.shutdown()


def test_a_stall_and_its_revisions_share_an_id_and_are_sent_until_taken(site, webhook):
    began = (datetime.now(UTC) - T0).total_seconds() // 60 - 25
    webhook.status = 503
    site.feed(
        start(1, began),
        *working("n1", int(began), int(began) + 10),
        *working("n1", int(began) + 10, int(began) + 20, util=100, power=120),
    )
    assert "hunter2" not in site.run("run", "--until-idle").err
    webhook.status = 200
    site.feed(xid("n1", began + 9.5, 119))
    site.feed(end(1, began + 21, "CANCELLED"))
    for command in (["rebuild"], ["run", "--until-idle"], ["run", "--until-idle"]):
        site.run(*command)
    sent = [(one["revision"], one["kind"], one["verdict"]["cause"]) for one in webhook.received]
    assert sent == [(1, "stall", "unknown"), (1, "stall", "unknown"), (2, "stall", "gpu"), (3, "verdict", "gpu")]
    assert len({one["id"] for one in webhook.received}) == 1


def test_backfilled_history_sends_nothing(site, webhook):
    site.feed(start(1, -3e6), xid("n1", -3e6 + 8.9, 79), end(1, -3e6 + 9))
    site.run("run", "--until-idle")
    assert (site.json("jobs")[0]["cause"], webhook.received) == ("gpu", [])


def test_a_result_that_was_overtaken_announces_nothing(site):
    site.feed(start(1, 0), end(1, 20), xid("n1", 19.9, 79))
    settings = Settings(notify={"webhook": "http://127.0.0.1/", "max_age_minutes": 1e8})
    with site.database() as database:
        correlator = Correlator(database, settings)
        marks.write_marks(database, marks.job_marks(MarkKind.JOBS, [1]))
        with mock.patch.object(correlator, "_version", return_value=1):
            correlator.drain()
        assert outbox.unsent(database) == []
        marks.write_marks(database, marks.job_marks(MarkKind.JOBS, [1]))
        correlator.drain()
        assert len(outbox.unsent(database)) == 1
