"""Decodes a batch. Each message is stored, skipped by a stated rule, or kept as a dead letter."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson
from pydantic import ValidationError

from jobtrail.health.rules import Rules
from jobtrail.ingest.batch import MAX_MESSAGE_BYTES, Batch
from jobtrail.ingest.formats.base import Format, unterminated
from jobtrail.ingest.formats.registry import format_for, recognise
from jobtrail.ingest.sink import BAD_DATA, Sink
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.facts import DeadLetter, Facts
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.strict import describe

EMPTY = "an empty message"
_TOO_LARGE = f"a message may have {MAX_MESSAGE_BYTES // 2**20} MiB"


@dataclass
class Decoded:
    formats: Counter[str] = field(default_factory=Counter)
    errors: dict[int, InputError] = field(default_factory=dict)


class Decoder:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._rules = Rules.of(settings)

    def decode(self, batch: Batch, facts: Facts) -> Decoded:
        """Adds the batch to `facts`.

        Unless a format is configured, each message is read by the format that recognises it. Trying the format
        of the message before it first only saves time, so the rows do not depend on how a feed is cut into batches.
        """
        out = Sink(batch, facts, self._settings, self._rules)
        decoded = Decoded(errors=out.errors)
        current = format_for(batch.payloads[0], batch.options)
        fits = batch.longest <= MAX_MESSAGE_BYTES
        left: Sequence[int] = range(len(batch.payloads))
        if current and current.decode_all and fits and len(left) > 1:
            left = current.decode_all(out)
            decoded.formats += Counter({current.name: len(batch.payloads) - len(left)})
        decoded.formats.update(_decode_each(current, left, out))
        out.finish()
        facts.dead_letters += [_dead_letter(batch, index, error) for index, error in out.errors.items()]
        return decoded


def _decode_each(current: Format | None, indices: Sequence[int], out: Sink) -> list[str]:
    """Returns the format of each message that was read."""
    names = []
    for index in indices:
        out.index, payload = index, out.batch.payloads[index]
        if len(payload) > MAX_MESSAGE_BYTES:
            out.errors[out.index] = InputError(_TOO_LARGE)
            continue
        if not payload or payload.isspace():
            out.skip(EMPTY)
            continue
        payload = unterminated(payload)
        if current and current.lenient and not out.options.format:
            current = None
        error = _attempt(current, payload, out) if current else None
        if (error or not current) and not out.options.format:
            owner = recognise(payload, out.options)
            if owner is None:
                error = InputError(_why_unrecognised(payload))
            elif owner is not current:
                current, error = owner, _attempt(owner, payload, out)
        if error:
            out.errors[out.index] = error
        elif current:
            names.append(current.name)
    return names


def _attempt(wire_format: Format, payload: bytes, out: Sink) -> InputError | None:
    try:
        wire_format.decode(payload, out)
    except InputError as error:
        return error.with_traceback(None)
    except ValidationError as error:
        return InputError(f"not a valid {wire_format.name} message: {describe(error)}")
    except BAD_DATA as error:
        detail = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        return InputError(f"not a valid {wire_format.name} message: {detail[:200]}")
    return None


def _why_unrecognised(payload: bytes) -> str:
    if not payload.lstrip().startswith((b"{", b'["', b"[{", b"[[")):
        return "not in any format that jobtrail reads"
    try:
        orjson.loads(payload)
    except ValueError as error:
        return "the JSON is nested too deeply" if "depth" in str(error) else f"not valid JSON: {error}"
    return "JSON, but not in any format that jobtrail reads"


def _dead_letter(batch: Batch, index: int, error: InputError) -> DeadLetter:
    payload = batch.payloads[index]
    return DeadLetter(
        batch.source,
        batch.partition,
        batch.positions[index],
        hashlib.blake2b(payload, digest_size=8).hexdigest(),
        batch.origin,
        batch.options.model_dump_json(exclude_defaults=True),
        batch.sent_at(index),
        str(error),
        len(payload),
        payload[: MAX_MESSAGE_BYTES + 1],
    )
