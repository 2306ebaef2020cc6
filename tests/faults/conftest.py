"""Each fault test puts one night's feeds through a fault, and compares every view and counter with a clean run."""

import pytest

from tests.support import night
from tests.support.messages import encoded
from tests.support.site import Site


@pytest.fixture(scope="session")
def clean_run(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("clean"))
    for name, messages in night.feeds().items():
        (site.folder / name).write_bytes(b"".join(encoded(message) + b"\n" for message in messages))
    site.ingest(*(site.folder / name for name in night.feeds()))
    outcome = site.everything()
    assert all(rows for name, rows in outcome.items() if name != "owed_marks")
    return outcome


@pytest.fixture(scope="session")
def long_form(pytestconfig):
    return pytestconfig.getoption("--long")
