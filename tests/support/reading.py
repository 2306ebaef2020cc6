"""Has a site read topics from a broker."""

import uuid

QUICK = (
    'timezone = "UTC"\nrunning_job_interval_seconds = 1\n[kafka]\nsession_timeout_seconds = 3\nbatch_messages = 100\n'
)


def reading(broker, *topics, group=None):
    named = [word for topic in topics for word in ("--topic", topic)]
    return ["--kafka", broker.address, "--group", group or uuid.uuid4().hex, *named]


def catch_up(site, arguments, expect=0):
    with site.process("run", *arguments, "--until-idle") as child:
        assert child.wait(600) == expect, site.log.read_text()
