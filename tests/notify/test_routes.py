import json
import shutil

import httpx
import pytest

from tests.support.alerting import ROUTING_KEY, alertmanager, smtp_server, stand_ins
from tests.support.messages import at, encoded, end, log, minutes_now, node_state, result, start, working, xid
from tests.support.site import eventually

HOSTILE = "<!channel> <@U1> *b* [x](http://e.example) =?utf-8?q?a=0ABcc:_x?="


@pytest.fixture
def services():
    with stand_ins() as server:
        yield server


@pytest.fixture
def mail():
    with smtp_server() as server:
        yield server


def route(services, kind, more=""):
    key = f"routing_key = '{ROUTING_KEY}'\n" * (kind == "pagerduty")
    return f"[notify.routes.{kind}]\ntype = '{kind}'\nurl = '{services.url}/{kind}'\n{key}{more}\n"


def mail_route(mail, more="to = ['ops@example.org']"):
    return f"[notify.smtp]\nhost = '127.0.0.1'\nport = {mail.port}\n[notify.routes.mail]\ntype = 'email'\n{more}\n"


def tell(site, *messages):
    site.feed(*messages) if messages else None
    site.run("run", "--until-idle")


def killed(job, node, now, **fields):
    return start(job, now - 9, node, gpuCount=8, **fields), xid(node, now - 0.1, 79), end(job, now)


def test_a_message_has_the_verdict_and_users_text_stays_text(site, services, mail):
    chats = "".join(route(services, kind) for kind in ("slack", "teams", "pagerduty"))
    site.configure("[web]\nport = 9123\n" + chats + mail_route(mail))
    now = minutes_now()
    tell(
        site,
        start(1, now - 9, jobName=HOSTILE, gpuCount=8),
        xid("n1", now - 0.1, 79, text=HOSTILE + "&" * 900),
        end(1, now),
    )
    [slack], [teams], [page], [(_, letter)] = *map(services.taken.get, ("slack", "teams", "pagerduty")), mail.letters
    for text in (*map(json.dumps, (slack, teams, page)), letter.get_content()):
        for part in (
            "GPU vanished",
            "NVRM: Xid",
            "at most 1.20 GPU-hours",
            "scontrol update",
            "http://127.0.0.1:9123/?jobIdList=1",
        ):
            assert part in text
    assert "<!" not in json.dumps(slack) and "<@" not in json.dumps(slack)
    assert all("e.example" not in one["text"]["text"] for one in slack["blocks"] if one["text"]["type"] == "mrkdwn")
    assert {one["type"] for one in teams["attachments"][0]["content"]["body"]} == {"RichTextBlock"}
    assert (letter.get_content_type(), letter["Subject"]) == ("text/plain", "[jobtrail] Job 1 failed: gpu on n1")


def test_a_switch_that_ends_200_jobs_is_one_message_and_one_page(site, services):
    site.configure(route(services, "slack") + route(services, "pagerduty"))
    now = minutes_now()
    switches = [
        {"type": "Switch", "time": at(now - 99).isoformat(), "name": name, "nodes": f"{name}[1-200]"} for name in "ab"
    ]
    links = [log(f"a{n}", now - 0.5, "mlx5_core 0000:18:00.0 ib0: Link down") for n in range(1, 201)]
    jobs = [one for n in range(1, 201) for one in (start(n, now - 30, f"a{n}"), end(n, now))]
    tell(site, *switches, *links, *jobs[:300])
    tell(site, *jobs[300:])
    assert [one["text"] for one in services.taken["slack"]] == ["150 jobs failed: network on switch a"]
    pages = services.taken["pagerduty"]
    assert (len({one["dedup_key"] for one in pages}), pages[-1]["payload"]["summary"]) == (
        1,
        "200 jobs failed: network on switch a",
    )
    tell(site, start(201, now + 1, "a7"), end(201, now + 2, "COMPLETED"))
    assert (pages[-1]["event_action"], services.taken["slack"][-1]["text"][:9]) == ("resolve", "Resolved:")


def test_a_reset_of_its_gpus_resolves_a_nodes_page(site, services):
    site.configure(route(services, "pagerduty"))
    tell(site, *killed(1, "n1", minutes_now() - 1))
    tell(site, result("n1", check="gpu-reset"))
    assert [one["event_action"] for one in services.taken["pagerduty"]] == ["trigger", "resolve"]


def test_a_stall_pages_once_is_updated_and_is_resolved_when_work_resumes(site, services, mail):
    site.configure(route(services, "pagerduty", "kinds = ['suspected_stall']") + mail_route(mail))
    began = int(minutes_now()) - 60
    tell(
        site,
        start(1, began),
        *working("n1", began, began + 20),
        *working("n1", began + 20, began + 30, util=100, power=120),
    )
    assert mail.letters == []
    tell(site, *working("n1", began + 30, began + 50, util=100, power=120))
    tell(site, *working("n1", began + 50, began + 60))
    pages = services.taken["pagerduty"]
    assert [one.get("payload", {}).get("summary") for one in pages] == ["Job 1 may have stalled", "Job 1 stalled", None]
    assert (len({one["dedup_key"] for one in pages}), pages[-1]["event_action"]) == (1, "resolve")
    (_, first), (_, second) = mail.letters
    assert (second["In-Reply-To"], "working again" in second.get_content()) == (first["Message-ID"], True)


def test_routes_choose_and_an_owner_hears_only_of_their_own_job(site, services, mail):
    chosen = route(services, "slack", "partitions = ['gpu']\naccounts = ['a']") + route(
        services, "teams", "clusters = ['other']"
    )
    owners = mail_route(mail, "owner_domain = 'example.org'\nblame = ['user', 'infrastructure']")
    site.configure(f"[notify]\nwebhook = '{services.url}/webhook'\n" + chosen + owners)
    now = minutes_now()
    oom = start(3, now - 9, "n3", user="u3", partition="gpu", account="a"), end(3, now, "OUT_OF_MEMORY")
    tell(
        site,
        *killed(1, "n1", now, user="u1", partition="gpu", account="a"),
        *killed(2, "n1", now, user="u2", partition="cpu"),
        *oom,
    )
    tell(site, *killed(4, "n4", now, user="gone"), *killed(5, "n5", now, user="a@b.example,c"))
    assert ([one["text"][:5] for one in services.taken["slack"]], services.taken["teams"]) == (["Job 1"], [])
    assert sorted((to, letter["Subject"][11:16]) for to, letter in mail.letters) == [
        ([f"u{n}@example.org"], f"Job {n}") for n in (1, 2, 3)
    ]
    assert sorted(one["job_id"] for one in services.taken["webhook"]) == [1, 2, 4, 5]
    assert [(one["destination"], one["messages"]) for one in site.json("status")["undelivered"]] == [("mail", 2)]


@pytest.mark.parametrize("status", [400, 503])
def test_a_route_that_fails_holds_up_no_other_and_loses_nothing(site, services, status):
    site.configure(route(services, "slack") + route(services, "teams"))
    services.status["slack"] = status
    tell(site, *killed(1, "n1", minutes_now()))
    assert any(f"HTTP {status}" in line for line in site.json("status")["diagnosis"])
    services.status.clear()
    site.run("notify", "retry")
    tell(site)
    assert (len(services.taken["slack"]), len(services.taken["teams"]), site.json("status")["undelivered"]) == (
        1,
        1,
        [],
    )


def test_alertmanager_fires_for_a_fault_on_an_idle_node_until_the_node_is_back(site):
    if not shutil.which("prometheus-alertmanager"):
        pytest.skip("needs Debian's prometheus-alertmanager")
    with alertmanager(site.folder) as url:
        site.configure(f"[notify.routes.am]\ntype = 'alertmanager'\nurl = '{url}'\nkinds = ['node_fault', 'verdict']")
        now = minutes_now() - 5
        tell(site, xid("n1", now, 79))
        [alert] = httpx.get(f"{url}/api/v2/alerts").json()
        assert (alert["labels"]["node"], alert["annotations"]["summary"]) == ("n1", "A node's fault: gpu on n1")
        tell(site, *killed(1, "n1", now + 1), node_state("n1", now + 2, "DRAIN", "broken"))
        [revised] = httpx.get(f"{url}/api/v2/alerts").json()
        assert (revised["fingerprint"], revised["annotations"]["summary"][:12]) == (
            alert["fingerprint"],
            "Job 1 failed",
        )
        tell(site, node_state("n1", now + 3, "IDLE"))
        assert site.run("notify", "test").out == "am: sent\n"
        assert httpx.get(f"{url}/api/v2/alerts").json() == []


def test_the_service_gathers_before_it_sends_and_links_to_its_own_port(site, services):
    site.configure("[notify]\ngroup_seconds = 1\n" + route(services, "slack"))
    site.feed(*killed(1, "n1", minutes_now()))
    with site.service():
        [message] = eventually(lambda: services.taken["slack"])
    assert f"<{site.url}/?jobIdList=1|" in message["blocks"][-1]["text"]["text"]


def test_notify_test_tries_each_destination(site, services, mail):
    site.configure(
        route(services, "slack") + route(services, "teams") + route(services, "pagerduty") + mail_route(mail)
    )
    services.status["teams"] = 404
    assert site.run("notify", "test", expect=1).out.splitlines() == [
        "slack: sent",
        "teams: HTTP 404",
        "pagerduty: sent",
        "mail: sent",
    ]
    assert [one["event_action"] for one in services.taken["pagerduty"]] == ["trigger", "resolve"]
    site.configure("[notify.routes.x]\ntype = 'slack'")
    assert "needs a url" in site.run("notify", "test", expect=2).err


@pytest.mark.parametrize("kind", ["slack", "pagerduty"])
def test_a_message_has_the_output_that_was_read_while_it_waited(site, services, kind):
    site.configure(route(services, kind, "blame = ['user']"))
    now = minutes_now()
    services.status[kind] = 503
    tell(site, *(log("n1", now + minute, "hello") for minute in range(-12, 1)), start(1, now - 9), end(1, now - 1))
    assert [one["destination"] for one in site.json("status")["undelivered"]] == [kind]
    error = ["Traceback (most recent call last):", '  File "t.py", line 9, in <module>', "KeyError: 'labels'"]
    site.ingest(site.file("slurm-1.out", error))
    services.status.clear()
    tell(site)
    tell(site)
    [message] = services.taken[kind]
    assert "KeyError" in json.dumps(message)


def test_the_small_loss_of_several_jobs_is_not_rounded_to_nothing(site, services):
    site.configure(route(services, "slack"))
    now = minutes_now()
    jobs = [one for job in (1, 2) for one in (start(job, now - 1, gpuCount=1), end(job, now, "NODE_FAIL"))]
    tell(site, *jobs, node_state("n1", now, "DOWN", "Not responding"))
    assert "at most 0.03 GPU-hours" in json.dumps(services.taken["slack"])


def test_a_revised_verdict_does_not_page_again_for_a_node_that_is_back(site, services):
    site.configure("[notify]\ngroup_seconds = 0\n" + route(services, "pagerduty"))
    now, pages = minutes_now(), services.taken["pagerduty"]
    tell(site, start(1, now - 19), node_state("n1", now - 9, "DOWN", "Not responding"), end(1, now - 9, "NODE_FAIL"))
    tell(site, node_state("n1", now - 2, "IDLE"))
    assert [one["event_action"] for one in pages] == ["trigger", "resolve"]
    events = site.file("late", [start(2, now - 9, "n2"), start(3, now - 9, "n3")])
    syslog = site.file("syslog", [log("n1", now - 1, "hello")])

    def append(path, message):
        with path.open("ab") as file:
            file.write(encoded(message) + b"\n")

    def fail_and_wait_for(job):
        append(events, end(job, now, "NODE_FAIL"))
        eventually(lambda: any(f"Job {job} " in json.dumps(one) for one in pages))

    with site.service("--follow", events, "--follow", syslog):
        fail_and_wait_for(2)
        append(syslog, xid("n1", now - 9.1, 79))
        eventually(lambda: "gpu_lost" in httpx.get(f"{site.url}/api/v1/jobs/1").text)
        fail_and_wait_for(3)
    assert site.json("jobs", "--job", 1)[0]["cause"] == "gpu"
    assert sum("Job 1 " in json.dumps(one) for one in pages) == 1


def test_the_attempts_of_a_job_that_fail_alike_are_one_message(site, services):
    site.configure(route(services, "slack", "blame = ['user']") + route(services, "pagerduty", "blame = ['user']"))
    now = minutes_now()
    for began in (now - 20, now - 10):
        submitted = {"submitTime": at(began - 1).isoformat()}
        tell(site, start(1, began, gpuCount=6, **submitted), end(1, began + 5, "OUT_OF_MEMORY", **submitted))
    assert len(site.json("jobs")) == 2
    assert [one["text"] for one in services.taken["slack"]] == ["Job 1 failed: out_of_memory"]
    page = services.taken["pagerduty"][-1]
    assert (page["payload"]["summary"], "1.00 GPU-hours" in json.dumps(page)) == ("Job 1 failed: out_of_memory", True)
