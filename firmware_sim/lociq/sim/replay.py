"""Playing a trace through simulated devices and a real central."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lociq.budget.feasibility import refuse_hopeless_budgets
from lociq.fleet.central import Central
from lociq.fleet.events import Change, Event, Label, Notice, Report, Status
from lociq.fleet.plugin import Plugin
from lociq.model.model import Model
from lociq.protocol.terms import Policy
from lociq.sim.network import Faults, FaultyNetwork, Network
from lociq.sim.options import ReplayOptions
from lociq.sim.outcome import Outcome
from lociq.sim.playlist import NUDGE_S, Playlist
from lociq.sim.series import NO_STATE, StateSeries, moments
from lociq.sim.site import SITE_ID
from lociq.sim.world import World
from lociq.traces.trace import UNLABELLED, Trace

Entries = defaultdict[str, list[tuple[float, int, float]]]
"""By subject: a time, a state and a confidence."""


class Replay:
    """Make one, schedule anything more on its `world`, and `run` it."""

    def __init__(
        self,
        model: Model,
        trace: Trace,
        options: ReplayOptions,
        plugins: Sequence[Plugin] = (),
        network: Network | None = None,
    ) -> None:
        on_ticks = options.central.policy in (Policy.PULL, Policy.POLLED)
        self.playlist = Playlist(
            model, trace, on_ticks, [name for name, _ in options.central.values]
        )
        tracks = [track for track in self.playlist.tracks if track.role not in options.dead_roles]
        self.rows_to_play = sum(len(track.times) for track in tracks)
        kind = "group/g" if model.fused else f"{SITE_ID}.d" if options.site else "d"
        self.subjects = [f"{kind}{source}" for source in range(len(trace.sources))]
        """The name under which the central reports each source."""
        self._devices, self._skipped_s = len(tracks), defaultdict[str, float](float)
        self._readings = Counter[str]()
        for track in tracks:
            link, clock = SITE_ID if options.site else track.id, self.playlist.clocks[track.source]
            self._readings[link] += self.playlist.readings_by_source.item(track.source)
            self._skipped_s[link] = max(self._skipped_s[link], clock.skipped_s)
        readings = dict(self._readings)
        settings = replace(options.central, devices=len(readings), trace_readings=readings)
        model_bytes = max(len(role.part.blob) for role in model.roles)
        refuse_hopeless_budgets(settings, model_bytes, options.costs(link, tracks[-1].group))
        network = network or (FaultyNetwork(Faults(options.loss)) if options.loss else Network())
        self.world = World(Central(model, settings, 0.0, plugins), network)
        self._max_delay_s = options.device.max_delay_s
        self.notices: list[Notice] = []
        self._shown: Entries = defaultdict(list)
        self._history: Entries = defaultdict(list)
        self._codes = {name: index for index, name in enumerate(model.classes)}
        self.world.listeners.append(self._listen)
        self.world.add_tracks(tracks, options, model)

    def feed_labels(self, every: int, delay_rows: int) -> None:
        """Label every nth row of each source, once `delay_rows` more of its rows are decided."""
        scored = self.playlist.scored
        for subject, rows in zip(self.subjects, self.playlist.scored_rows, strict=True):
            for index in range(every - 1, len(rows) - delay_rows, every):
                if (truth := scored.label[rows[index]]) != UNLABELLED:
                    at = float(scored.times_s[rows[index]])
                    arrival = float(scored.times_s[rows[index + delay_rows]]) + NUDGE_S / 2
                    self.deliver_label(Label(subject, at, at, scored.classes[truth]), arrival)

    def deliver_label(self, label: Label, at: float) -> None:
        self.world.at(at, lambda: self.world.central.label(label, self.world.now))

    def run(self, progress: Callable[[int], object] | None = None) -> Outcome:
        world, playlist = self.world, self.playlist
        world.run(progress=progress)
        shown, history = self._series(self._shown), self._series(self._history)
        bills = [
            each.meter.bill.idle_for(self._skipped_s[id]) for id, each in world.devices.items()
        ]
        bills[0] += world.peers_bill
        extras = world.central.overviews(world.now)
        return Outcome(
            playlist,
            shown,
            history,
            self._readings.total(),
            self._devices,
            bills,
            self._max_delay_s,
            extras,
        )

    def _series(self, entries: Entries) -> StateSeries:
        starts, tables = [], []
        for source, clock in self.playlist.clocks.items():
            tables.append(table := np.reshape(entries[self.subjects[source]], (-1, 3)))
            starts.append(moments(source, clock.elapsed(table[:, 0])))
        _, states, confidences = np.concatenate(tables).T
        ends = self.playlist.switched_off
        return StateSeries.of(np.concatenate(starts), states, confidences, ends)

    def _listen(self, event: Event) -> None:
        if isinstance(event, Report):
            state = self._codes.get(event.state or "", NO_STATE)
            if event.status is Status.UNKNOWN and self.playlist.is_of_health:
                state = len(self._codes)
            self._shown[event.subject].append((event.at, state, event.confidence * (state >= 0)))
        elif isinstance(event, Change):
            state = self._codes.get(event.state, NO_STATE)
            self._history[event.subject].append((event.at, state, 1))
        elif isinstance(event, Notice):
            self.notices.append(event)
