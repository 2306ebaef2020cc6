"""`pull` against a real Prometheus and the stand-in for Loki."""

import base64
import signal
from datetime import timedelta

import pytest

from jobtrail.clients import query_api
from tests.support import night
from tests.support.loki import RefusalError, loki_stand_in
from tests.support.messages import T0, at, sample, series

NIGHT = "--since", at(-120).isoformat(), "--until", at(120).isoformat()
# bcrypt of "correct-horse", at the lowest cost.
HASHED_PASSWORD = "$2b$04$24ceMsslcHh9IDrX/T5Yu.Tr9ApeIRuOr37r1W19UvZC6PtgQmJmW"


def both(prometheus, loki):
    return "pull", "--prometheus", prometheus.url, "--loki", loki.url, *NIGHT


def lines(site):
    return sorted((row["host"], row["message"], row["count"]) for row in site.sql("SELECT * FROM log_lines"))


def test_it_gives_the_rows_that_files_give_and_repeats_add_none(site, prometheus, loki, telemetry_from_files):
    results = site.json(*both(prometheus, loki))
    assert [(one["source"], one["done"], one["rejected"]) for one in results] == [("prometheus", 1, 0), ("loki", 1, 0)]
    assert site.everything() == telemetry_from_files
    # Other windows and pages this time.
    loki.max_lines = 7
    again = site.json(*both(prometheus, loki)[:-4], "--since", at(-7.3).isoformat(), "--until", at(21).isoformat())
    assert all(one["rows"] for one in again)
    assert site.everything() == telemetry_from_files


def test_samples_are_raw_and_a_period_has_its_start_but_not_its_end(site, prometheus_with):
    seconds = (0, 7.25, 200, 599.999, 600)
    with prometheus_with([sample("n1", second / 60, "GPU_UTIL", 50) for second in seconds]) as server:
        site.run("pull", "--prometheus", server.url, "--since", at(0).isoformat(), "--until", at(10).isoformat())
    stored = site.sql("SELECT toUnixTimestamp64Milli(time) AS time FROM samples ORDER BY time")
    assert [int(row["time"]) - T0.timestamp() * 1000 for row in stored] == [0, 7250, 200_000, 599_999]


def test_a_limit_that_one_scrape_exceeds_and_series_that_cannot_be_placed(site, prometheus_with):
    names = ("GPU_UTIL", "POWER_USAGE", "GPU_TEMP", "FB_USED", "SM_CLOCK")
    wide = [one for name in names for gpu in range(4) for one in series("n1", name, [50, 60], gpu, cluster="a")]
    odd = [*series("localhost", "FB_FREE", [1, 2], cluster="a"), *series("n1", "MEM_CLOCK", ["NaN"] * 2, cluster="a")]
    site.configure("[prometheus]\nselector = '{cluster=\"a\"}'")
    with prometheus_with(
        [*wide, *odd, sample("n2", 0, "GPU_UTIL", 1, cluster="b")], ["--query.max-samples=8"]
    ) as server:
        for first in (-0.5, -0.1):
            site.run(
                "pull", "--prometheus", server.url, "--since", at(first).isoformat(), "--until", at(1.1).isoformat()
            )
            status = site.json("status")
            assert (status["gpu_samples"], status["dead_letters"], sum(status["skipped"].values())) == (40, 2, 1)


def test_a_failed_source_stops_no_other_and_is_resumed(site, prometheus, loki, telemetry_from_files):
    def fail_late():
        if int(loki.requests[-1][1].get("start", 0)) > at(0).timestamp() * 10**9:
            raise RefusalError(503, "the ingesters are away")

    loki.before_answer = fail_late
    failed = site.run(*both(prometheus, loki), expect=1)
    assert "loki: it answered 503: the ingesters are away" in failed.err
    assert site.json("status")["gpu_samples"] == telemetry_from_files["gpu_samples"]
    loki.recover()
    loki.requests.clear()
    results = site.json(*both(prometheus, loki))
    assert (results[0]["resumed"], results[0]["rows"]) == (1, 0)
    assert 0 < results[1]["resumed"] < 1
    assert min(int(fields["start"]) for _, fields in loki.requests) > at(-120).timestamp() * 10**9
    assert site.everything() == telemetry_from_files


def test_kills_leave_the_rows_of_a_clean_run(site, prometheus, loki, telemetry_from_files):
    # Sources load side by side. One that is left running might finish, and never make the write that a later kill awaits.
    kills = (
        (("pull", "--prometheus", prometheus.url, *NIGHT), "sample_facts", 2),
        (("pull", "--loki", loki.url, *NIGHT), "log_facts", 1),
        (both(prometheus, loki), "source_positions", 1),
    )
    for command, step, count in kills:
        with site.process(*command, launcher=("-m", "tests.support.crashing", step, str(count), "0")) as child:
            assert child.wait(120) == -signal.SIGKILL, site.log.read_text()
    assert any(one["resumed"] for one in site.json(*both(prometheus, loki)))
    assert site.everything() == telemetry_from_files


def test_more_lines_in_one_instant_than_a_page_holds(site, empty_loki):
    empty_loki.max_lines = 10
    expected = [(f"n{node}", "the same on every node", 1) for node in range(35)]
    expected += [("n1", f'line {number} of a "dump"', 1) for number in range(45)]
    for host, text, _ in expected:
        empty_loki.push(T0, text, host=host)
    # A nanosecond apart, they are two lines.
    for nanosecond in (1, 2):
        empty_loki.push(int(T0.timestamp()) * 10**9 + nanosecond, "twice", host="n1")
    site.run("pull", "--loki", empty_loki.url, *NIGHT)
    assert lines(site) == sorted([*expected, ("n1", "twice", 2)])


def test_limits_on_a_period_and_on_an_answer_and_passing_refusals(site, loki, monkeypatch):
    loki.max_hours, loki.max_lines = 0.2, 5000
    monkeypatch.setattr(query_api, "MAX_ANSWER_BYTES", 1500)

    def sometimes():
        if len(loki.requests) % 18 == 0:
            raise RefusalError(499, "cancelled")
        if len(loki.requests) % 9 == 0:
            raise RefusalError(429, "too many outstanding requests")

    loki.before_answer = sometimes
    site.run("pull", "--loki", loki.url, *NIGHT)
    assert site.json("status")["log_lines"] == len(night.log_lines())


def test_without_a_selector_it_takes_the_streams_of_nodes(site, empty_loki):
    empty_loki.push(T0, "by host", host="n1")
    empty_loki.push(T0, "by both", host="n1", hostname="other")
    empty_loki.push(T0, "by node_name", node_name="n2")
    empty_loki.push(T0, "a user's own", node_name="n2", pod="train-0")
    empty_loki.push(T0, "of no host", app="shop")
    [result] = site.json("pull", "--loki", empty_loki.url, *NIGHT)
    assert lines(site) == [("n1", "by both", 1), ("n1", "by host", 1), ("n2", "by node_name", 1)]
    assert result["rows"] == 3


def test_streams_that_name_no_host_need_a_setting(site, empty_loki):
    empty_loki.push(T0, f"{T0.isoformat()} n1 kernel: from a central file", job="syslog")
    empty_loki.push(T0 + timedelta(seconds=1), "labelled otherwise", job="journal", machine="n2")
    assert "labels (job, machine)" in site.run("pull", "--loki", empty_loki.url, *NIGHT, expect=1).err
    site.configure("[loki]\nselector = '{job=~\"syslog|journal\"}'\nhost_label = 'machine'")
    site.run("pull", "--loki", empty_loki.url, *NIGHT)
    assert lines(site) == [("n1", "from a central file", 1), ("n2", "labelled otherwise", 1)]


def test_a_password_a_private_ca_and_a_path_prefix(site, prometheus_with, certificate, monkeypatch):
    web = f"tls_server_config: {{cert_file: {certificate[0]}, key_file: {certificate[1]}}}\n"
    web += f"basic_auth_users: {{reader: '{HASHED_PASSWORD}'}}"
    flags = f"--web.config.file={site.file('web.yml', [web])}", "--web.route-prefix=/prometheus"
    with prometheus_with([sample("n1", 0, "GPU_UTIL", 5)], flags) as server:
        address = f"127.0.0.1:{server.port}"

        def pull(url, expect=1):
            return site.run("pull", "--prometheus", url, *NIGHT, expect=expect)

        assert "set prometheus.ca_file" in pull(f"https://{address}/prometheus").err
        site.configure(f"[prometheus]\nca_file = '{certificate[0]}'")
        refused = pull(f"https://reader:wrong-horse@{address}/prometheus")
        assert "401" in refused.err and "horse" not in refused.out + refused.err
        assert "path prefix" in pull(f"https://reader:correct-horse@{address}").err
        monkeypatch.setenv("JOBTRAIL_PROMETHEUS__USERNAME", "reader")
        monkeypatch.setenv("JOBTRAIL_PROMETHEUS__PASSWORD", "correct-horse")
        pull(f"https://{address}/prometheus/", expect=0)
    assert site.json("status")["gpu_samples"] == 1


def test_a_token_that_is_renewed_and_a_tenant(site, certificate):
    token = site.file("token", ["first"])
    with loki_stand_in(certificate) as loki:
        loki.push(at(100), "late in the period", host="n1")
        loki.demands = {"Authorization": "Bearer first", "X-Scope-OrgID": "hpc"}
        settings = f"[loki]\nurl = '{loki.url}'\nca_file = '{certificate[0]}'\n"
        site.configure(f"{settings}token_file = '{token}'")
        assert "401: no org id" in site.run("pull", *NIGHT, expect=1).err

        def renew():
            # Each request is held to the token that was in the file when it was made.
            loki.demands["Authorization"] = f"Bearer {token.read_text().strip()}"
            token.write_text(f"token-{len(loki.requests)}\n")

        loki.before_answer = renew
        site.configure(f"{settings}token_file = '{token}'\ntenant = 'hpc'")
        assert site.json("pull", *NIGHT)[0]["rows"] == 1
        loki.recover()
        loki.demands = {"Authorization": f"Basic {base64.b64encode(b'user:p@ss').decode()}"}
        site.configure(settings.replace("//", "//user:p%40ss@"))
        assert site.json("pull", *NIGHT)[0]["name"] == loki.url


def test_an_answer_that_may_be_partial_is_not_taken_unasked(site, prometheus_with, empty_loki):
    # The stand-in has no such route, so Prometheus answers from its own data, with a warning.
    config = f"remote_read: [{{url: '{empty_loki.url}/read', read_recent: true}}]"
    with prometheus_with([sample("n1", 0, "GPU_UTIL", 5)], config=config) as server:
        assert "may be partial" in site.run("pull", "--prometheus", server.url, *NIGHT, expect=1).err
        site.configure("[prometheus]\naccept_partial = true")
        assert site.json("pull", "--prometheus", server.url, *NIGHT)[0]["rows"] == 1


def test_an_empty_period_and_a_wrong_query_are_told(site, prometheus):
    quiet = "--since", at(-600).isoformat(), "--until", at(-599).isoformat()
    assert "no metric that jobtrail knows" in site.run("pull", "--prometheus", prometheus.url, *quiet).err
    site.configure("[prometheus]\nselector = '{cluster}'")
    assert "parse error" in site.run("pull", "--prometheus", prometheus.url, *quiet, expect=1).err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--slurm",), "--since 7d"),
        (("--since", "1d"), "--slurm, --prometheus URL or --loki URL"),
        (("--since", "1d", "--loki", "127.0.0.1:1"), "begins with http://"),
        (("--slurm", "--since", "1d", "--until", "2d"), "before --until"),
    ],
)
def test_bad_usage(site, arguments, words):
    assert words in site.run("pull", *arguments, expect=2).err
