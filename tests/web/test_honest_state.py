"""Nothing is shown as well, or as current, for lack of data."""

import csv
import json

from playwright.sync_api import expect

from jobtrail.reports.job_history import read_history
from jobtrail.schemas.settings import Settings
from jobtrail.web import gpu_charts, pages
from jobtrail.web.page_filter import make_filter
from jobtrail.web.render import render_page
from tests.support.messages import T0, end, log, node_state, start, working, xid
from tests.support.pages import visit

DAY = 1440


def gathered(site, page, **query):
    with site.database() as database:
        page_filter = make_filter(database, Settings(), query, page.path)
        return page.gather(page_filter), render_page(page, page_filter)


def test_each_stopped_feed_and_silent_node_is_named(site):
    now = 50 * DAY
    site.feed(
        *(node_state("n[1-4]", now - 2 * DAY, "IDLE"), log("n1", now - 26 * 60, "hello"), start(1, now - 5)),
        *(
            *working("n1", now - 5, now),
            *working("n2", 0, 5),
            *working("n3", now - 60, now - 55),
            *working("n4", 9, 12),
        ),
        *(*working("cloud", 0, 5), node_state("cloud", 6, "IDLE+POWERED_DOWN")),
    )
    said = " ".join(site.json("status")["diagnosis"])
    for words in ("SLURM Node Events stopped", "Log lines stopped 26.0 h", "No GPU samples have come from n[2-4] for"):
        assert words in said
    assert not any(gathered(site, pages.TELEMETRY_HEALTH)[0]["rates"].values())
    nodes = gathered(site, pages.CLUSTER_HEALTH)[0]["nodes"]
    assert {node["host"]: node["gpus_are"] for node in nodes} == {"n1": "quiet", "n3": "silent"}


def test_a_node_that_has_been_down_for_45_days_still_has_its_story(site):
    site.feed(
        *working("n1", 0, 9),
        start(1, 0),
        xid("n1", 8.9, 79),
        end(1, 9),
        node_state("n1", 10, "DOWN"),
        log("n2", 45 * DAY, "hi"),
    )
    html = gathered(site, pages.NODE, node="n1")[1]
    assert ("Xid 79" in html, "GPU-n1-0" in html, 'id="killed" data-total="1"' in html) == (True, True, True)


def test_a_chart_breaks_at_a_gap_and_marks_the_odd_gpu(site):
    slow = working("n1", 0, 40, (3,), power=400)
    site.feed(
        start(1, 0, gpuCount=4),
        *working("n1", 0, 15, (0, 1, 2)),
        *working("n1", 25, 40, (0, 1, 2)),
        *slow,
        end(1, 40, "COMPLETED"),
    )
    with site.database() as database:
        traces = gpu_charts.attempt_figures(database, read_history(database, "1")[0], T0.tzinfo)["power"]["data"]
    assert [(trace["name"], None in trace["y"]) for trace in traces[-2:]] == [
        ("n1 GPU 2", True),
        ("n1 GPU 3, unlike the rest", False),
    ]


def test_a_correction_shows_everywhere_and_the_old_cause_nowhere(site):
    site.feed(start(1, 0), xid("n1", 8.9, 79), end(1, 9))
    site.run("correct", 1, "--cause", "application", "--note", "a test of the alarm")
    [attempt] = site.json("explain", 1)
    author = attempt["verdict"]["corrected_by"]
    assert [(one["rank"], one["ruled_out"]) for one in attempt["evidence"]] == [(None, f"overruled by {author}")]
    exports = {
        kind: site.run("timeline", 1, "--format", kind, "--timezone", "UTC").out for kind in ("md", "csv", "perfetto")
    }
    assert all(f"corrected by {author}" in text for text in exports.values())
    assert "| 2026-03-02 10:09:00 |" in exports["md"]
    assert list(csv.DictReader(exports["csv"].splitlines()))[-1]["corrected_by"] == author
    assert json.loads(exports["perfetto"])["traceEvents"][-1]["args"]["corrected_by"] == author


def test_the_front_page_lists_what_needs_attention_until_it_is_over(site):
    stalled = start(3, 0, "n3"), *working("n3", 0, 20), *working("n3", 20, 50, util=100, power=120)
    site.feed(start(1, 0), xid("n1", 8.9, 79), end(1, 9), xid("n2", 5, 79), *stalled)

    def listed():
        context = gathered(site, pages.JOB_RCA)[0]
        return [row.job_id for row in context["stalled"]], *(
            [one.node for one in part] for part in context["attention"]
        )

    assert listed() == ([3], ["n1"], ["n1", "n2"])
    site.feed(node_state("n1", 10, "DRAIN"), log("n2", 11, "Linux version 6.8.0"))
    assert listed() == ([3], ["n1"], [])
    site.feed(node_state("n1", 40, "IDLE"))
    assert listed() == ([3], [], [])


def test_live_updates_outlast_a_click_keep_a_zoom_and_say_when_they_wait(page, site):
    site.feed(start(1, 0), *working("n1", 0, 9), xid("n1", 8.9, 79), end(1, 9))
    with site.service():
        page.clock.install()
        main = visit(page, site.url + "/?jobIdList=1")
        main.locator("code").click()
        chart = main.locator("[data-metric=power]")
        chart.evaluate("chart => Plotly.relayout(chart, {'yaxis.range[0]': 600, 'yaxis.range[1]': 650})")
        site.feed(xid("n1", 8.95, 45))
        page.clock.fast_forward(10_000)
        expect(main).to_contain_text("Xid 45")
        expect(chart).to_have_class("chart js-plotly-plot")
        assert chart.evaluate("chart => chart.layout.yaxis.range") == [600, 650]
        main.locator(".cause").select_text()
        page.clock.fast_forward(10_000)
        expect(page.locator("#paused")).to_be_visible()


def test_a_node_that_slurm_has_switched_off_is_not_silent(site):
    site.feed(*working("n1", 55, 60), *working("cloud", 0, 5), node_state("cloud", 6, "IDLE+POWERED_DOWN"))
    nodes = gathered(site, pages.CLUSTER_HEALTH)[0]["nodes"]
    assert {node["host"]: (node["gpus_are"], node["silent"]) for node in nodes} == {
        "n1": ("quiet", False),
        "cloud": ("switched off", False),
    }
