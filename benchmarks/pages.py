"""Milliseconds for a large job's page and its explanation, through a running service with a large store."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx

from benchmarks import stores
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.rca.correlator import Correlator
from jobtrail.schemas.settings import Settings
from tests.support.site import Site

JOB = stores.LONG_JOB


def median_ms(action: Callable[[], object], rounds: int = 9) -> float:
    def once() -> float:
        began = time.perf_counter()
        action()
        return 1000 * (time.perf_counter() - began)

    return statistics.median(once() for _ in range(rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--nodes", type=int, default=256)
    parser.add_argument("--hours", type=int, default=17)
    parser.add_argument("--keep", type=Path, help="a folder in which the store is kept for the next run")
    options = parser.parse_args()
    size = stores.Size(options.jobs, options.nodes, options.hours)
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(options.keep or Path(scratch))
        is_new = not Path(site.db).exists()
        with site.database() as database:
            if is_new:
                stores.build(database, size)
                stores.feed(Pipeline(database, Settings()), [stores.long_job(size, ended=True)])
                Correlator(database, Settings()).drain()
        with site.service(), httpx.Client(base_url=site.url, trust_env=False, timeout=120) as client:
            status, [attempt] = client.get("/api/v1/status").json(), client.get(f"/api/v1/jobs/{JOB}").json()
            print(
                f"{status['attempts']:,} jobs, {status['gpu_samples']:,} samples, and a job on {len(attempt['nodes'])} nodes"
            )
            paths = {
                "the job's page": f"/?jobIdList={JOB}",
                "its explanation": f"/api/v1/jobs/{JOB}",
                "its charts, which load after the page": f"/charts/{JOB}?attempt={attempt['attempt_id']}",
                "the page of all jobs": "/",
                "/metrics": "/metrics",
            }
            for name, path in paths.items():
                print(f"{name:44}{median_ms(lambda path=path: client.get(path).raise_for_status()):8,.0f}", flush=True)
            command = [sys.executable, "-m", "jobtrail", "explain", str(JOB), "--db", site.db]
            explain = partial(subprocess.run, command, check=True, capture_output=True)
            print(f"{'`jobtrail explain`, with the start of Python':44}{median_ms(explain):8,.0f}")


if __name__ == "__main__":
    main()
