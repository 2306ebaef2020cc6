"""Of several correlators one works, and another takes over when it dies."""

import re
from contextlib import ExitStack

from tests.support.http_front import http_front
from tests.support.messages import end
from tests.support.reading import QUICK
from tests.support.site import Site, eventually


def judged(site):
    return sorted(job["job_id"] for job in site.json("jobs") if job["cause"])


def test_a_standby_correlator_takes_over_when_the_active_one_is_killed(broker, tmp_path):
    topic = broker.topic([end(1, 10)])
    reading = ["--kafka", broker.address, "--topic", topic, "--group", topic]
    with http_front(tmp_path / "server") as (url, _):
        site = Site(tmp_path, f"{url}/jobtrail")
        site.configure(QUICK)
        with ExitStack() as stack:
            workers = {}
            for role in ("ingest", "correlate", "correlate"):
                child = stack.enter_context(site.process("run", *reading, "--role", role, "--port", 0))
                workers[child] = site.log

            def last_said(word):
                said = {
                    child: re.findall(r"\] (standing by|correlating)", log.read_text())
                    for child, log in workers.items()
                }
                return [child for child, words in said.items() if words[-1:] == [word]]

            eventually(lambda: judged(site) == [1])
            # Both stand by for a moment during a rebalance.
            active = eventually(lambda: len(last_said("standing by")) == 1 and last_said("correlating"))
            assert len(active) == 1
            active[0].kill()
            broker.produce(topic, [end(2, 10)])
            eventually(lambda: judged(site) == [1, 2])
