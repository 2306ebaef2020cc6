import random
import signal

import pytest

from tests.support import night
from tests.support.reading import QUICK, catch_up, reading

STEPS = ["job_event_facts", "job_folds", "marks", "job_results"]
FURTHER_STEPS = [
    *("node_event_facts", "sample_facts", "log_facts", "dead_letter_facts", "skip_facts"),
    *("arrivals", "commit", "node_folds", "node_buckets", "sightings"),
]


def pytest_generate_tests(metafunc):
    if "step" in metafunc.fixturenames:
        metafunc.parametrize("step", STEPS + FURTHER_STEPS * metafunc.config.getoption("--long"))


@pytest.fixture(scope="module")
def night_topics(broker):
    return [broker.topic(messages) for messages in night.feeds().values()]


def is_killed(site, arguments, step, count=1, delay=0):
    launcher = ("-m", "tests.support.crashing", step, str(count), str(delay))
    with site.process("run", *arguments, "--until-idle", launcher=launcher) as child:
        assert child.wait(120) in (0, -signal.SIGKILL), site.log.read_text()
        return child.returncode != 0


def test_a_kill_after_each_step(broker, site, night_topics, clean_run, step):
    site.configure(QUICK)
    arguments = reading(broker, *night_topics)
    assert is_killed(site, arguments, step)
    catch_up(site, arguments)
    assert site.everything() == clean_run


def test_kills_at_random_moments_while_the_feeds_arrive(broker, site, clean_run, long_form):
    """The delay lets a kill fall inside a write, and not only between two."""
    chance, kills_left = random.Random(7), 100 if long_form else 2
    slices = 2 * kills_left
    feeds = {broker.topic(): chance.sample(messages, len(messages)) for messages in night.feeds().values()}
    site.configure(QUICK)
    arguments, survived = reading(broker, *feeds), False
    for number in range(slices):
        for topic, messages in feeds.items():
            broker.produce(topic, messages[number::slices])
        if kills_left:
            # After a run that had fewer steps than was guessed, the guess is one that cannot miss.
            moment = (1, 0) if survived else (chance.randint(1, 30), chance.uniform(0, 0.05))
            survived = not is_killed(site, arguments, "any", *moment)
            kills_left -= not survived
    assert kills_left == 0
    catch_up(site, arguments)
    assert site.everything() == clean_run
