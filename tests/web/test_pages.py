"""Every page, in a real browser."""

import pytest
from playwright.sync_api import expect, sync_playwright

from jobtrail.web.pages import NAVIGATION
from tests.support.messages import end, log, node_state, start, working, xid
from tests.support.recordings import ODD_NAME

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on(
        "request",
        lambda request: request.url.startswith(("http://127.0.0.1:", "file:", "data:")) or problems.append(request.url),
    )
    yield page
    page.close()
    assert not problems


@pytest.fixture(scope="module")
def served(demo, tmp_path_factory):
    site = demo.copy_to(tmp_path_factory.mktemp("served"))
    with site.service():
        yield site


def visit(page, url):
    assert page.goto(url).ok
    page.wait_for_selector("html[data-drawn]")
    return page.locator("main")


def test_the_filter_is_set_from_the_keyboard_and_re_scopes_every_page(page, served):
    unfiltered = {
        "/": "5207",
        "/cluster": "hgx-009",
        "/slurm": "gpu-003",
        "/trends": "hgx-005",
        "/checks": "40 overdue",
        "/telemetry": "229,984\n229,984",
    }
    filtered = {
        "/": "gpu on hgx-021, GPU 3",
        "/cluster": "Xid 119",
        "/slurm": "hgx-022",
        "/trends": "hgx-021",
        "/checks": "1 failed, 1 healthy",
        "/telemetry": "229,984 in all",
    }
    for one in NAVIGATION:
        assert unfiltered[one.path] in visit(page, served.url + one.path).inner_text()
    # The job is weeks older than this range.
    visit(page, served.url + "/?range=1h")
    page.keyboard.press("/")
    page.keyboard.type("5149\n")
    for one in NAVIGATION:
        expect(page.locator("#scope")).to_contain_text("Job 5149")
        page.get_by_role("link", name=one.title, exact=True).click()
        expect(page.locator("h1")).to_have_text(one.title)
        text = page.locator("main").inner_text()
        assert (filtered[one.path] in text, unfiltered[one.path] in text) == (True, False), one.path
    assert (
        "GPU-00000014-0000-4000-8000-000000000003"
        in visit(page, served.url + "/node?node=hgx-021&jobIdList=5149").inner_text()
    )


def test_search_sort_and_paging(page, served):
    def ids():
        return page.locator("#jobs tbody td:first-child a").all_inner_texts()

    visit(page, served.url + "/?q=NODE_FAIL&sort=job_id")
    assert ids() == ["35", "36", "37", "5045", "5207"]
    visit(page, served.url + "/?sort=job_id")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("26 to 50 of 92")


def test_a_jobs_name_stays_text_in_its_page_and_its_export(page, served):
    served.run("timeline", 26, "--format", "html", "--out", served.folder / "26.html")
    for url in (served.url + "/?jobIdList=26", (served.folder / "26.html").as_uri()):
        main = visit(page, url)
        assert (main.locator(".name").inner_text(), main.locator("script").count()) == (ODD_NAME, 0)
        assert main.locator(".js-plotly-plot").count() == 5


def test_empty_pages_say_why_then_refresh_by_themselves_and_stay_readable_at_1024_gpus(page, site):
    markup = "<a href='//x'>y</a>"
    with site.service():
        for one in NAVIGATION:
            reasons = visit(page, site.url + one.path).locator(".empty").all_inner_texts()
            assert reasons
            assert all(reasons)
        page.clock.install()
        visit(page, site.url + "/")
        site.feed(
            *(
                start(1, 0, "n[1-256]", gpuCount=1024),
                end(1, 5),
                xid("n77", 4.9, 79),
                node_state("n5", 4, "DRAIN", markup),
                log("n5", 1, "hi"),
            ),
            *(one for number in range(1, 257) for one in working(f"n{number}", 0, 5, range(4))),
        )
        page.clock.fast_forward(10_000)
        expect(page.locator("#jobs")).to_contain_text("n77 GPU 0")
        visit(page, site.url + "/?jobIdList=1")
        traces = page.eval_on_selector_all(".js-plotly-plot", "charts => charts.map(chart => chart.data)")
        assert max(map(len, traces)) <= 7
        assert len(set(traces[0][0]["y"])) <= 18
        assert any("&lt;a href" in text for trace in traces[0] for text in trace.get("text", ()))
