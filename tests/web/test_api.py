import csv
import json

import httpx
import pytest

from jobtrail.store import dashboards
from jobtrail.store.listings import Selection
from tests.support.messages import log, series
from tests.support.recordings import ODD_NAME


@pytest.fixture(scope="module")
def served(alpha, tmp_path_factory):
    site = alpha.copy_to(tmp_path_factory.mktemp("api"))
    with site.service(), httpx.Client(base_url=site.url, trust_env=False, timeout=60) as site.http:
        yield site


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("jobs?jobIdList=1,2", "jobs --job 1 --job 2"),
        ("jobs?cause=infrastructure&limit=2", "jobs --cause infrastructure --limit 2"),
        ("jobs/11+1", "explain 11+1"),
        ("nodes", "nodes"),
        ("events?jobIdList=35", "events --job 35"),
        ("incidents", "incidents"),
        ("report", "report"),
    ],
)
def test_the_api_gives_what_the_commands_give(served, path, command):
    assert served.http.get(f"/api/v1/{path}").json() == served.json(*command.split())


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("/api/v1/jobs?jobIdList=1)%20OR%201", 400),
        ("/api/v1/jobs?user=x'%20OR%201--", 200),
        ("/api/v1/jobs?limit=10001", 422),
        ("/api/v1/jobs/999", 404),
        ("/?sort=name;DROP", 400),
        ("/static/..%2Fapp.py", 404),
        ("/openapi.json", 200),
        ("/healthz", 200),
        ("/readyz", 200),
    ],
)
def test_answers(served, path, code):
    answer = served.http.get(path)
    assert (answer.status_code, answer.headers["content-security-policy"].startswith("default-src 'none'")) == (
        code,
        True,
    )


def test_a_browser_gets_a_page_for_an_unknown_address_and_a_program_gets_json(served):
    page, record = (served.http.get(path, headers={"Accept": "text/html"}) for path in ("/nowhere", "/api/v1/nowhere"))
    assert (page.status_code, page.headers["content-type"].partition(";")[0]) == (404, "text/html")
    assert "Not Found" in page.text and 'href="/runs"' in page.text
    assert (record.status_code, record.json()) == (404, {"detail": "Not Found"})


def test_metrics_and_the_host_check(served):
    assert "jobtrail_slurm_records 91.0" in served.http.get("/metrics").text
    assert served.http.get("/api/v1/jobs", headers={"Host": "rebound.example.org"}).status_code == 400


def test_another_address_needs_a_token_and_the_token_is_checked(site):
    assert "JOBTRAIL_WEB__TOKEN" in site.run("run", "--host", "192.0.2.1", expect=2).err
    site.configure("[web]\ntoken = 'hunter2'")
    with site.service(), httpx.Client(base_url=site.url, trust_env=False, timeout=60) as http:
        offers = [
            {},
            {"auth": ("a", "wrong")},
            {"auth": ("a", "hunter2")},
            {"headers": {"Authorization": "Bearer hunter2"}},
        ]
        assert [http.get("/metrics", **offer).status_code for offer in offers] == [401, 401, 200, 200]
        assert http.get("/healthz").is_success
    assert "hunter2" not in site.log.read_text()


def export(served, job, kind, *options):
    return served.run("timeline", job, "--format", kind, *options).out


def test_a_name_stays_text_in_markdown_and_csv(served):
    assert export(served, 26, "md").startswith('# Job 26: =SUM(1,2) "a b" it\'s \\| \\<script\\>x\\</script\\>')
    rows = list(csv.DictReader(export(served, 26, "csv", "--timezone", "Asia/Tokyo").splitlines()))
    assert (rows[0]["name"], rows[0]["time"]) == (f"'{ODD_NAME}", "2026-12-25T20:27:46+09:00")


def test_the_timeline_covers_every_attempt_in_order(served):
    entries = json.loads(export(served, 36, "json"))["entries"]
    assert {(entry["attempt"], entry["kind"]) for entry in entries} >= {
        (1, "node_state"),
        (1, "verdict"),
        (2, "transition"),
        (2, "verdict"),
    }
    assert export(served, 36, "json") == served.http.get("/api/v1/jobs/36/timeline").text


def test_the_trace_follows_the_trace_event_format_with_a_track_for_each_node(served):
    events = json.loads(export(served, 36, "perfetto"))["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert sorted(tracks.values()) == ["gpu-003", "gpu-004", "gpu-005", "gpu-006", "job"]
    for event in events:
        assert all(isinstance(event[key], int) for key in ("ts", "pid", "tid"))
        assert {"M": "args", "X": "dur", "i": "s"}[event["ph"]] in event
    assert [(tracks[event["tid"]], event["dur"]) for event in events if event["ph"] == "X"][:2] == [
        ("job", 8e6),
        ("gpu-003", 8e6),
    ]


def test_incidents_are_paged_from_the_newest(served):
    every = served.http.get("/api/v1/incidents").json()
    assert len(every) > 1
    assert served.http.get("/api/v1/incidents?limit=1&offset=1").json() == [every[-2]]


def test_a_gpu_is_shown_beside_the_same_figure_of_the_median_gpu(site):
    busy = {"n1": 2, "n2": 3, "n3": 9}
    site.feed(*(one for node, n in busy.items() for one in series(node, "GPU_UTIL", [100] * n + [0] * (10 - n))))
    with site.database() as database:
        peers = dashboards.fleet_levels(database, Selection())
    assert (peers.gpus, peers.util_mean, peers.power_mean) == (3, 30, None)


def test_a_fault_of_the_host_shows_in_its_health(site):
    site.feed(log("n1", 0, "Kernel panic - not syncing: Fatal exception"), log("n0", 0, "hello"))
    with site.database() as database:
        assert [(row.host, row.other_faults) for row in dashboards.node_health(database, Selection())] == [
            ("n1", 1),
            ("n0", 0),
        ]
