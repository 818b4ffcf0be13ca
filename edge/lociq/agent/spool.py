"""The spool's format: records that are added to one file, each with the link's whole state and with
what is new of the devices. So a write is as long as its news, however many devices there are.

The file is the magic and the version, and then each record's length and its compressed container.
A record that a power cut has torn is left out, with any after it.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lociq.agent.journal import Journal, JournalEntry
from lociq.agent.state import ALONE, AgentState, DeviceState
from lociq.common.bundle import Format
from lociq.common.errors import MalformedError
from lociq.protocol import frames, packets
from lociq.protocol.frames import NEVER, Stamp
from lociq.protocol.terms import Terms

log = logging.getLogger(__name__)

SPOOL = Format("spool", b"LQSP", version=3, max_bytes=4 << 20, earlier=(1, 2))
HEAD = SPOOL.magic + bytes([SPOOL.version])
RECORD_CHANGES = 256
"""With the figures of 32 columns each, so many stay within the size of a record."""

_Record = dict[str, Any]


def pack_records(
    state: AgentState, written: Mapping[str, Stamp], sources: Iterable[str], more: _Record
) -> bytes:
    """Those devices, with their changes after the ones that are `written`, and then the link."""
    records: list[_Record] = [{"devices": []}]
    room = RECORD_CHANGES
    for source in sources:
        saved, after = state.devices[source], written.get(source, NEVER)
        entries = [entry for entry in saved.journal.entries if entry.stamp > after]
        for start in range(0, len(entries) or 1, RECORD_CHANGES):
            if (room := room - len(some := entries[start : start + RECORD_CHANGES]) - 1) < 0:
                records.append({"devices": []})
                room = RECORD_CHANGES - len(some)
            records[-1]["devices"].append(_pack_device(source, saved, some))
    records[-1] |= more | {
        "epoch": state.epoch,
        "central_offset_s": state.central_offset_s,
        "reboot_epoch": state.reboot_epoch,
        "terms": _hex([state.terms]),
        "account": state.account.save(),
        "link": state.link_memory,
        "unanswered_connections": state.unanswered_connections,
    }
    blobs = (SPOOL.pack(record, {}).removeprefix(HEAD) for record in records)
    return b"".join(len(blob).to_bytes(4) + blob for blob in blobs)


def parse_spool(blob: bytes, clock_id: str, now: float) -> AgentState:
    """The state for the start after the one that wrote it."""
    if blob[:5] == SPOOL.magic + b"\1":
        return _from_version_1(SPOOL.unpack(blob)[0], now)
    records = [_from_version_2(blob)] if blob[4:5] == b"\2" else list(_records(blob))
    while not records[-1].get("epoch"):  # the write that these began was not completed
        records.pop()
    link = records[-1]
    saved_clock, saved_at = link["clock"]
    # On another clock, no time is taken to have passed, until the central says how much has.
    has_rebooted = saved_clock != clock_id
    shift_s, offset_s = now - saved_at if has_rebooted else 0.0, link["central_offset_s"]
    (terms,) = _frames(link["terms"])
    assert isinstance(terms, Terms)
    state = AgentState(
        epoch=link["epoch"] + 1,
        terms=terms,
        link_memory=link["link"],
        unanswered_connections=link["unanswered_connections"],
        central_offset_s=None if offset_s is None else offset_s - shift_s,
        reboot_epoch=link["epoch"] + 1 if has_rebooted else link["reboot_epoch"],
    )
    for record in records:
        for device in record["devices"]:
            _add_device(state, device, shift_s)
    for saved in state.devices.values():
        saved.journal.rewind(saved.journal.sent)
        entries = saved.journal.entries
        is_in_run = isinstance(entries[-1].state, str) if entries else saved.journal.last != NEVER
        if is_in_run and not link["stopped"]:
            saved.journal.add(state.epoch, saved_at + shift_s, frames.NO_INPUT)
    state.account.load(
        link["account"], shift_s if has_rebooted else None, link["unsaved_bytes"], now
    )
    return state


def _records(blob: bytes) -> Iterator[_Record]:
    def record_at(start: int) -> tuple[_Record, int]:
        stop = start + 4 + int.from_bytes(blob[start : start + 4])
        return SPOOL.unpack(blob[: len(HEAD)] + blob[start + 4 : stop])[0], stop

    record, at = record_at(len(HEAD))
    yield record
    try:
        while at < len(blob):
            record, at = record_at(at)
            yield record
    except MalformedError as error:
        log.warning("starting without the spool's latest records: %s", error)


def _pack_device(source: str, saved: DeviceState, entries: Iterable[JournalEntry]) -> _Record:
    return {
        "source": source,
        "model": saved.model,
        "orders": _hex([saved.assignment, saved.calibration]),
        "last_change": saved.journal.last,
        "sent_change": saved.journal.sent,
        "changes": [
            (*e.stamp, round(e.at, 2), e.state, e.percent, e.figures, e.summed_from, e.totals)
            for e in entries
        ],
    }


def _add_device(state: AgentState, record: _Record, shift_s: float) -> None:
    saved = state.devices.setdefault(record["source"], DeviceState())
    assignment, calibration = _frames(record["orders"])
    assert isinstance(assignment, frames.Assignment)
    assert isinstance(calibration, frames.Calibrate)
    saved.model, saved.assignment, saved.calibration = record["model"], assignment, calibration
    saved.journal.last, saved.journal.sent = (
        Stamp(*record["last_change"]),
        Stamp(*record["sent_change"]),
    )
    saved.journal.entries += (
        JournalEntry(Stamp(epoch, seq), at + shift_s, name, percent, figures, Stamp(*first), totals)
        for epoch, seq, at, name, percent, figures, first, totals in record["changes"]
    )


def _hex(contents: list[frames.Downlink]) -> str:
    return packets.encode_downlink(packets.DownlinkPacket(0, contents)).hex()


def _frames(text: str) -> list[frames.Downlink]:
    return list(packets.decode_downlink(bytes.fromhex(text)).frames)


def _from_version_2(blob: bytes) -> _Record:
    """It was one record, of a link with one device."""
    meta, _ = SPOOL.unpack(blob)
    terms, calibration = _frames(meta["orders"])
    device = meta | {
        "source": ALONE,
        "model": None,
        "orders": _hex([frames.Assignment(), calibration]),
        "changes": [[*change, (), NEVER, ()] for change in meta["changes"]],
    }
    return meta | {"terms": _hex([terms]), "devices": [device], "stopped": False}


def _from_version_1(meta: _Record, now: float) -> AgentState:
    """It had times by the wall clock, which may have stepped back since."""
    rows = meta["changes"]
    wall_now = max([time.time(), *(wall_time for _, _, wall_time, _, _ in rows)])
    entries = [
        JournalEntry(
            Stamp(epoch, seq), now - (wall_now - wall_time), str(state), round(100 * share)
        )
        for epoch, seq, wall_time, state, share in rows
    ]
    last = entries[-1].stamp if entries else NEVER
    alone = DeviceState(journal=Journal(entries, last, last))
    return AgentState(epoch=int(meta["epoch"]) + 1, devices={ALONE: alone})
