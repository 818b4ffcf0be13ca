"""Time zones, as a cell, a header or `--zone` names them."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from lociq.common.errors import LociqError

SUMMER_TIME_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens"),
    *("America/New_York", "Australia/Sydney", "America/Santiago"),
)
"""One for each usual day and hour at which clocks are put back."""
_ABBREVIATIONS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    -3: "ADT BRT",
    0: "Z UT UTC GMT WET",
    1: "BST CET MEZ WEST WAT",
    2: "CEST MESZ EET SAST",
    3: "EEST MSK EAT",
    8: "AWST HKT SGT",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_HOURS = {name: hours for hours, names in _ABBREVIATIONS.items() for name in names.split()}
_AMBIGUOUS = ("AST", "CST", "IST")
_OFFSET = r"(?:GMT|UTC)? ?([-+−])(\d\d?)(?::?(\d\d))?"
_REGION = r"(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific|US)/[\w/+-]+"
ZONE = rf"{_OFFSET}(?!\d)|{_REGION}|[A-Z]{{2,5}}\b|[Zz]\b"
_IN_HEADER = re.compile(
    rf"(?=GMT|UTC|[-+]\d\d:\d\d){_OFFSET}|{_REGION}"
    rf"|\b(?:{'|'.join([*_HOURS.keys() - {'Z'}, *_AMBIGUOUS])})\b(?! [Oo]ffset)"
    r"|(?<=\()[A-Z]{2,3}T(?=\))|(?:[A-Z][a-z]+ )+(?:Standard|Daylight|Summer) Time"
)
_ABOUT_THE_ZONE = re.compile(
    rf"(?i:time ?zone|(?:utc|gmt) offset|times? (?:are|is|in) ).*|{_REGION}"
)
_REMEDY = "add --zone, such as --zone Europe/Berlin or --zone=-05:00"


@lru_cache(64)
def zone_named(text: str) -> tzinfo | None:
    if offset := re.fullmatch(_OFFSET, text):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(size if offset[1] == "+" else -size) if size.days == 0 else None
    if text.upper() in _HOURS:
        return timezone(timedelta(hours=_HOURS[text.upper()]))
    try:
        return ZoneInfo(text) if "/" in text else None
    except (KeyError, ValueError, OSError):
        return None


def zone_of(written: str, default: str | None) -> tzinfo:
    """The zone that is `written`, or the user's `default` where that is empty or unclear."""
    if zone := zone_named(written) or (default and zone_named(default)):
        return zone
    if written:
        raise LociqError(f"its zone, {written}, has no one offset that is known here; {_REMEDY}")
    return UTC


def zone_in_header(name: str, heading: str) -> str:
    """From a name such as `Date Time, GMT+01:00`, or else a line such as `Time zone: CET`.

    The result may be no zone that `zone_named` knows, and the user is then asked.
    """
    name = re.sub(r"_([a-z]{2,3}t)\b", lambda suffix: f" {suffix[1].upper()}", name)  # time_cet
    for text in (name, *_ABOUT_THE_ZONE.findall(heading)):
        if found := [match[0] for match in _IN_HEADER.finditer(text)]:
            # A place and its present offset mean the place. `EST/EDT` settles nothing.
            return next((zone for zone in found if "/" in zone), " or ".join(dict.fromkeys(found)))
    return ""
