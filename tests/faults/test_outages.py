import shutil
import subprocess
import uuid
from asyncio import to_thread
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support import night
from tests.support.broker import Broker
from tests.support.http_front import SERVER_PASSWORD
from tests.support.in_process import service_in_process, until_committed, until_judged
from tests.support.reading import QUICK, reading
from tests.support.site import eventually, soon

FEEDS = night.feeds()
TOTAL = sum(map(len, FEEDS.values()))


def send(broker, topics, half):
    for topic, messages in zip(topics, FEEDS.values(), strict=True):
        broker.produce(topic, messages[half::2])


def readiness(url):
    answer = httpx.get(f"{url}/readyz", trust_env=False, timeout=60)
    return answer.status_code, answer.text


@pytest.fixture
def served(served):
    served.configure(QUICK)
    return served


async def test_the_database_is_down_past_the_session_timeout_and_then_drops_replies(broker, served, clean_run):
    topics, group = [await broker.aio.topic() for _ in FEEDS], uuid.uuid4().hex
    before = sum(len(messages[::2]) for messages in FEEDS.values())
    await to_thread(send, broker, topics, 0)
    async with service_in_process(served, broker, *topics, group=group) as database:
        await until_committed(broker, group, before)
        served.set_mode("down")
        await to_thread(send, broker, topics, 1)
        # Sixteen retries take 4 s, which is longer than the session timeout.
        await soon(lambda: served.log.read_text().count(f"topic='{topics[0]}'") > 16)
        code, why = await to_thread(readiness, served.url)
        assert (code, await broker.aio.committed(group)) == (503, before)
        assert f"topic {topics[0]} is paused, because the database failed" in why
        served.set_mode("drop_reply")
        await until_committed(broker, group, TOTAL)
        served.set_mode("up")
        await until_judged(database)
        await to_thread(eventually, lambda: readiness(served.url)[0] == 200)
    assert SERVER_PASSWORD not in served.log.read_text() + why + served.run("status").out
    assert served.log.read_text().count(" consuming ") == 1
    assert served.everything() == clean_run


def test_workers_start_together_and_come_and_go_while_the_database_is_slow(broker, served, clean_run):
    topics, group = [broker.topic(partitions=2) for _ in FEEDS], uuid.uuid4().hex
    worker = ["run", *reading(broker, *topics, group=group), "--role", "ingest", "--port", 0]
    is_start = {message: b"JobStart" in message or b'"state":null' in message for message in FEEDS["jobs"]}
    with ExitStack() as stack:
        workers = {stack.enter_context(served.process(*worker)): served.log for _ in range(2)}
        # Each now has one partition of each topic, so a job's start and its finish go to different workers.
        eventually(
            lambda: all("partitions=4" in log.read_text().rpartition("consuming")[2] for log in workers.values())
        )
        served.set_mode("slow")
        for partition in (0, 1):
            broker.produce(topics[0], [one for one in FEEDS["jobs"] if is_start[one] == partition], partition)
        for topic, messages in list(zip(topics, FEEDS.values(), strict=True))[1:]:
            for first in range(0, len(messages), 100):
                broker.produce(topic, messages[first : first + 100])
        stack.enter_context(served.process(*worker))
        eventually(lambda: broker.committed(group))
        killed, stopped = workers
        killed.kill()
        stopped.terminate()
        assert stopped.wait(60) == 0
        served.set_mode("up")
        eventually(lambda: broker.committed(group) == TOTAL)
    served.run("run", "--until-idle")
    assert served.everything() == clean_run


async def test_the_broker_restarts_and_the_first_topic_appears_later(local_broker, served, clean_run, tmp_path):
    own = Broker(tmp_path)
    own.properties += "auto.create.topics.enable=false\n"
    late, *early = sorted(FEEDS)
    with own:
        for name in early:
            await own.aio.topic(FEEDS[name][::2], name=name)
        async with service_in_process(served, own, *FEEDS, group="night") as database:
            await to_thread(eventually, lambda: any(job["cause"] for job in served.json("jobs")))
            await to_thread(own.restart)
            for name in early:
                await own.aio.produce(name, FEEDS[name][1::2])
            await own.aio.topic(FEEDS[late], name=late)
            await until_committed(own, "night", TOTAL)
            await until_judged(database)
    assert served.everything() == clean_run


@contextmanager
def small_disk(folder):
    """Yields the words that run a command where the folder is a small disk, and that disk as seen from here."""
    folder.mkdir()
    script = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && read -r _'
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("a disk that can be filled needs util-linux")
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("a disk that can be filled needs user namespaces")
        within = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials", "--wd"]
        yield within, Path(f"/proc/{holder.pid}/root{folder}")


def test_the_disk_fills_and_is_cleared(broker, site, clean_run):
    topics, group = [broker.topic() for _ in FEEDS], uuid.uuid4().hex
    site.configure(QUICK)
    send(broker, topics, 0)
    with small_disk(Path(site.db)) as (within, disk):
        with site.service(*reading(broker, *topics, group=group), within=within) as service:
            eventually(lambda: broker.committed(group))
            with pytest.raises(OSError, match="No space left"):
                (disk / "filler").write_bytes(bytes(64 * 2**20))
            send(broker, topics, 1)
            eventually(lambda: "space" in readiness(site.url)[1])
            assert broker.committed(group) < TOTAL
            (disk / "filler").unlink()
            eventually(lambda: broker.committed(group) == TOTAL and readiness(site.url)[0] == 200)
            service.terminate()
            assert service.wait(60) == 0
        shutil.copytree(disk, site.db, symlinks=True, dirs_exist_ok=True)
    site.run("run", "--until-idle")
    assert site.everything() == clean_run
