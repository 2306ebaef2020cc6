"""Event time: always zone-aware, and grouped into fixed buckets for rollups."""

from datetime import UTC, datetime, timedelta

from jobtrail.schemas.errors import InputError

# A clock outside this range is broken, and its records are refused.
EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
LATEST = datetime(2100, 1, 1, tzinfo=UTC)
OUT_OF_RANGE = "the time is outside the years 2000 to 2099"

BUCKET_SECONDS = 300
BUCKET = timedelta(seconds=BUCKET_SECONDS)


def from_epoch(seconds: float) -> datetime:
    if not EARLIEST.timestamp() <= seconds < LATEST.timestamp():
        raise InputError(OUT_OF_RANGE)
    return datetime.fromtimestamp(round(seconds, 3), UTC)


def to_utc(moment: datetime) -> datetime:
    """The instant in UTC, cut to the milliseconds that the store keeps."""
    if not EARLIEST <= moment < LATEST:
        raise InputError(OUT_OF_RANGE)
    return moment.astimezone(UTC).replace(microsecond=moment.microsecond // 1000 * 1000)


def bucket_of(moment: datetime) -> int:
    """The epoch second at which the moment's bucket begins."""
    return int(moment.timestamp()) // BUCKET_SECONDS * BUCKET_SECONDS


def bucket_start(bucket: int) -> datetime:
    return datetime.fromtimestamp(bucket, UTC)


def spell_duration(duration: timedelta) -> str:
    seconds = round(abs(duration.total_seconds()))
    if seconds < 120:
        return f"{seconds} s"
    if seconds < 7200:
        return f"{round(seconds / 60)} min"
    if seconds < 172800:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 86400:.1f} days"
