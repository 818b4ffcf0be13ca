"""What surrounds the choice of experts in a replay: contexts, a labeller, and other sites."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from lociq.bandits.site import Site
from lociq.fleet.events import Event, Label, Publish
from lociq.plugins.experts.contexts import Situation
from lociq.plugins.experts.peers import peer_topic
from lociq.plugins.experts.plugin import Experts
from lociq.plugins.experts.pool import ExpertFile, ExpertPool
from lociq.sim.playlist import NUDGE_S
from lociq.sim.replay import Replay
from lociq.traces.trace import UNLABELLED
from lociq.transport.costs import Costs


class ExpertReplay:
    """Requests are answered from the trace's labels, `delay_rows` later. Peers answer at once."""

    def __init__(
        self, replay: Replay, delay_rows: int, peers: Mapping[str, Sequence[Path]]
    ) -> None:
        self._replay, self._world, playlist = replay, replay.world, replay.playlist
        self._delay_rows = delay_rows
        central = self._world.central
        experts = next(plugin for plugin in central.plugins if isinstance(plugin, Experts))
        self._outside = experts.sources.outside
        experts.sources.situate = self._situate
        self._sources = {subject: index for index, subject in enumerate(replay.subjects)}
        self._times = [playlist.scored.times_s[rows] for rows in playlist.scored_rows]
        self._answered_until = dict.fromkeys(replay.subjects, -1.0)
        self._prefix = central.settings.topics.prefix
        self._costs = Costs(central.settings.overhead_bytes)
        lending = replace(experts.site.settings, borrow_from=(), lend_to=(self._prefix,))
        self._peers = {}
        for name, paths in peers.items():
            pool = ExpertPool(playlist.model, [ExpertFile(path) for path in paths])
            site = Site(lending, {name: pool.given[""]}, lambda *_: False)
            self._peers[peer_topic(name, "query", self._prefix)] = name, site
        self._world.listeners.append(self._listen)

    def _index(self, source: int, at: float) -> int:
        return max(int(np.searchsorted(self._times[source], at + NUDGE_S / 2)) - 1, 0)

    def _situate(self, subject: str, now: float) -> Situation:
        playlist, source = self._replay.playlist, self._sources[subject]
        outside = {}
        if self._outside:
            row = playlist.scored_rows[source][self._index(source, now)]
            outside = {name: playlist.scored.extras[name][row] for name in self._outside}
        return playlist.scored.sources[source], playlist.origins_s[source] + now, outside

    def _listen(self, event: Event) -> None:
        if not isinstance(event, Publish):
            return
        if event.topic in self._peers:
            self._lend(event)
        elif event.topic.startswith(f"{self._prefix}/ask/") and event.payload:
            for request in json.loads(event.payload)["requests"]:
                self._answer(request["subject"], request["time"])

    def _answer(self, subject: str, at: float) -> None:
        if at <= self._answered_until[subject]:
            return
        self._answered_until[subject] = at
        source = self._sources[subject]
        playlist, index, times = self._replay.playlist, self._index(source, at), self._times[source]
        label, due = (
            playlist.scored.label[playlist.scored_rows[source][index]],
            index + self._delay_rows,
        )
        if due < len(times) and label != UNLABELLED:
            answer = Label(subject, at, at, playlist.scored.classes[label])
            self._replay.deliver_label(answer, times[due] + NUDGE_S / 2)

    def _lend(self, query: Publish) -> None:
        name, site = self._peers[query.topic]
        topic = peer_topic(self._prefix, "answer", name)
        answer = Publish(topic, site.answer(self._prefix, query.payload))
        bill = self._world.peers_bill
        for message in (query, answer):
            bill.data_bytes += self._costs.publish(message.topic, len(message.payload)).wire_bytes
            bill.messages += 1
        central, now = self._world.central, self._world.now
        path = central.settings.topics.parse(topic)[1]
        self._world.at(now, partial(central.receive_side, path, answer.payload, now))
