"""A label as JSON, on the topic `label/SUBJECT` or in a request, and the central's receipt."""

import json
from contextlib import suppress
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lociq.common.errors import LociqError
from lociq.fleet.events import Label
from lociq.protocol.topics import checked_name

MAX_BYTES = 1024
_LAST_TIME_S = 1e11  # so that milliseconds, given by mistake, are refused
_EXAMPLE = '{"state": "worn", "time": 1767225600}'


class GivenLabel(BaseModel):
    """Times are seconds or ISO 8601, and without any the label is for now."""

    model_config = ConfigDict(extra="forbid", strict=True)

    subject: str
    state: str | int | None = Field(description="Null withdraws the labels of that time.")
    time: float | str | None = None
    start: float | str | None = Field(None, description="Of an interval, in place of `time`.")
    end: float | str | None = None
    new: bool = Field(False, description="The name is that of a new state, and no typing error.")
    version: Literal[1] = 1

    def label(self, now: float) -> Label:
        excess = self.end if self.start is None else self.time
        if excess is not None:
            raise LociqError("a label's times are unclear; give `time`, or `start` and `end`")
        end = seconds_of(next(at for at in (self.end, self.time, now) if at is not None))
        start = end if self.start is None else seconds_of(self.start)
        return Label(self.subject, start, end, None if self.state is None else str(self.state))


def read(payload: bytes) -> tuple[dict[str, object], str]:
    """A message's fields, and the name under which it wants a receipt, if it does."""
    with suppress(ValueError, RecursionError):
        if len(payload) <= MAX_BYTES and isinstance(fields := json.loads(payload), dict):
            name = fields.pop("receipt", None)
            return fields, "" if name is None else checked_name(str(name), "a receipt's name")
    raise LociqError(f"a label is a JSON object of up to {MAX_BYTES} bytes, like {_EXAMPLE}")


def given(subject: str, fields: dict[str, object]) -> GivenLabel:
    if fields.setdefault("subject", subject) != subject:
        raise LociqError("a label names another subject than its topic; leave out `subject`")
    try:
        return GivenLabel.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        key = first["loc"][0] if first["loc"] else "key"
        raise LociqError(f"a label's {key!r}: {first['msg']}; send one like {_EXAMPLE}") from None


def seconds_of(time: float | str) -> float:
    """From seconds since 1970, or from ISO 8601, which is local time unless it has an offset."""
    with suppress(ValueError, OverflowError):
        is_date = isinstance(time, str) and not time.replace(".", "", 1).isdecimal()
        seconds = datetime.fromisoformat(str(time)).timestamp() if is_date else float(time)
        if 0 <= seconds < _LAST_TIME_S:
            return seconds
    raise LociqError(
        f"{time!r:.40} is no time; give seconds since 1970, or one like 2026-01-31T14:05:00Z"
    )


def receipt(accepted: bool, text: str) -> bytes:
    return json.dumps({"version": 1, "accepted": accepted, "text": text}).encode()
