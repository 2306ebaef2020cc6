import pytest

from jobtrail.ingest.clock import parse_time
from jobtrail.schemas.errors import InputError


@pytest.mark.parametrize(
    "date",
    ["2026-03-02", "2026/03/02", "02.03.2026", "2.3.2026", "2 Mar 2026", "02-MAR-2026", "March 2, 2026", "2 Mär 2026"],
)
def test_a_date_that_has_one_reading_is_read(date):
    assert parse_time(f"{date} 09:15:07").isoformat() == "2026-03-02T09:15:07"


@pytest.mark.parametrize("date", ["02/03/2026", "2-3-26", "25/12/2026"])
def test_a_form_that_has_two_readings_is_refused_on_every_day(date):
    with pytest.raises(InputError, match="the day or the month first"):
        parse_time(f"{date} 09:15:07")


@pytest.mark.parametrize("text", ["31.02.2026 09:15:07", "2 Smarch 2026 09:15:07", "2 Mar 2026 9:15:07 PM"])
def test_what_cannot_be_read_whole_is_refused(text):
    with pytest.raises(InputError, match="cannot read the time"):
        parse_time(text)
