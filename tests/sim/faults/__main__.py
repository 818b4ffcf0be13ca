"""`python -m tests.sim.faults SEED` tells one schedule's story, and `FIRST STOP` plays a range."""

import logging
import sys
from collections import defaultdict

from lociq.protocol import packets
from lociq.protocol.frames import Stamp
from tests.sim.faults.promises import check
from tests.sim.faults.schedule import Schedule


def brief(value):
    """A record without its empty fields."""
    if isinstance(value, bytes):
        return f"{len(value)}B"
    if isinstance(value, Stamp):
        return f"{value.epoch}.{value.seq}"
    if hasattr(value, "_fields"):
        named = len(value) > 3
        fields = (f"{k}=" * named + brief(v) for k, v in value._asdict().items() if v or not named)
        return f"{type(value).__name__.removesuffix('linkPacket')}({' '.join(fields)})"
    if isinstance(value, list | tuple):
        return f"[{' '.join(map(brief, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def tell(seed):
    schedule = Schedule(seed)
    world, lines = schedule.world, []
    up, down = world.network.up, world.network.down

    def noting(carry, arrow, decode):
        def noted(device, topic, payload, now):
            arrivals = carry(device, topic, payload, now)
            fate = [round(delay_s, 1) for delay_s, _ in arrivals]
            message = decode(payload)
            lines.append((now, f"{device} {arrow} {fate} {brief(message)}"))
            return arrivals

        return noted

    world.network.up = noting(up, "->", packets.decode_uplink)
    world.network.down = noting(down, "<-", packets.decode_downlink)
    world.listeners.append(
        lambda e: hasattr(e, "subject") and lines.append((world.now, f"   {brief(e)}"))
    )
    try:
        schedule.run()
    finally:
        decisions = [
            (at, f"{d.id} holds {s}") for d in schedule.devices for at, s in d.decisions[1:]
        ]
        faults = [(at, f"FAULT {text}") for at, text in schedule.story]
        for at, text in sorted(faults + decisions + lines, key=lambda line: line[0]):
            print(f"{at:8.1f} {text}")
        print(schedule.setup, schedule.settings.budget or schedule.settings.device_cap)
    print(check(schedule))


def play(first, stop):
    failures = defaultdict(list)
    for seed in range(first, stop):
        try:
            check(Schedule(seed).run())
        except Exception as error:
            failures[f"{type(error).__name__} {str(error).partition(':')[0][:80]}"].append(seed)
    for kind, seeds in failures.items():
        print(f"{kind}: {len(seeds)} schedules, such as {seeds[:20]}")
    return bool(failures)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    seeds = [int(word) for word in sys.argv[1:]]
    sys.exit(tell(*seeds) if len(seeds) == 1 else play(*seeds))
