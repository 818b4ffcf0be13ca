"""Finding readings: in the central's cache if they are there, and else in the devices' rings."""

import math
from typing import NamedTuple

import numpy as np

from lociq.common.arrays import Readings
from lociq.fleet.events import Samples
from lociq.fleet.host import PluginHost
from lociq.fleet.layout import Layout, alike
from lociq.fleet.shadow import DeviceShadow
from lociq.learn.labelled import LabelledReadings
from lociq.learn.recent import ReadingCache
from lociq.model.model import Model
from lociq.plugins.labels.search import Search

MAX_SEARCHES, MAX_PER_SUBJECT = 4096, 256
MAX_ASKS = 5
RETRY_READINGS, LEAST_RETRY_S = 30, 10.0
SLACK_PERIODS = 1.5
CACHE_BYTES, _BYTES_PER_ENTRY = 32 << 20, 250
_BATCH_BYTES = 8192


class _Request(NamedTuple):
    role: str
    searches: list[Search]
    sent_at: float


class Finder:
    """For one kind. A device has one request open at a time, and later searches share the next."""

    def __init__(self, host: PluginHost, kind: str) -> None:
        self._cache = ReadingCache[bytes](CACHE_BYTES)
        self.waiting: dict[str, list[Search]] = {}
        """By subject, oldest first."""
        self.count = 0
        self.retry_at = math.inf
        self.fetched_bytes = 0
        self._host, self._kind = host, kind
        self._requests: dict[str, tuple[int, _Request]] = {}
        self._model = host.plans[kind].current
        self._layout = Layout(self._model)
        self._labelled = self._new_labelled()

    @property
    def labelled(self) -> LabelledReadings:
        self._follow_model()
        return self._labelled

    def remember(self, device: str, reading: Readings, now: float) -> None:
        """A raw reading that came unasked need not be fetched for a label."""
        self._cache.add(device, now, reading.tobytes(), reading.nbytes + _BYTES_PER_ENTRY)

    def add(self, search: Search, now: float) -> None:
        self._follow_model()
        for role, device in self._host.members(search.subject).items():
            slack_s = self._model.period_s / 2
            near = [self._cache.between(device.id, at, at, slack_s) for at in search.wanted]
            if all(near) and self._fits(role, device):
                rows = [np.frombuffer(found[0].item, np.float32) for found in near]
                search.found[role] = np.array([found[0].at for found in near]), np.array(rows)
        queue = self.waiting.setdefault(search.subject, [])
        queue.append(search)
        self.count += 1
        if len(queue) > MAX_PER_SUBJECT or self.count > MAX_SEARCHES:
            self._end(max(self.waiting.values(), key=len)[0], now)
        self.pursue(search.subject, now)

    def cancel(self, subject: str, start: float, end: float) -> None:
        """Stop looking for what labels cover between those times."""
        for search in list(self.waiting.get(subject, ())):
            if search.label:
                search.leave_out(start, end)
                if not len(search.wanted):
                    self._remove(search)

    def retry(self, now: float) -> None:
        self.retry_at = math.inf
        for subject in list(self.waiting):
            self.pursue(subject, now)

    def pursue(self, subject: str, now: float) -> None:
        self._follow_model()
        roles = self._layout.columns.keys()
        for search in list(self.waiting.get(subject, ())):
            if search.found.keys() >= roles or search.asked > MAX_ASKS * len(roles):
                self._end(search, now)
        if subject not in self.waiting:
            return
        self.retry_at = min(self.retry_at, now + self._timeout_s)
        devices = self._host.members(subject)
        # A part of a group's reading teaches nothing, so it is not paid for.
        if all(role in devices and self._fits(role, devices[role]) for role in roles):
            for role in roles:
                self._ask(role, devices[role], self.waiting[subject], now)

    def take(self, samples: Samples, now: float) -> None:
        number, request = self._requests.get(samples.device, (0, None))
        if request is None or number != samples.request:
            return
        del self._requests[samples.device]
        device = self._host.devices[samples.device]
        self.fetched_bytes += self._host.fetch_bytes(device, len(samples.times))
        # A device tells ages and not times, so the round trip shifts a reading's time.
        slack_s = SLACK_PERIODS * self._model.period_s + min(now - request.sent_at, LEAST_RETRY_S)
        for search in request.searches if self._fits(request.role, device) else ():
            search.take(request.role, samples.times, samples.values, slack_s)
        self.pursue(request.searches[0].subject, now)

    @property
    def _timeout_s(self) -> float:
        return max(RETRY_READINGS * self._model.period_s, LEAST_RETRY_S)

    def _ask(self, role: str, device: DeviceShadow, queue: list[Search], now: float) -> None:
        _, last = self._requests.get(device.id, (0, None))
        if last and now < (last.sent_at + self._timeout_s):
            return
        if last and self._host.is_deferred(device):
            return
        features = len(self._layout.columns[role])
        room = min(_BATCH_BYTES // (4 * features), self._host.max_fetch(features))
        searches = [search for search in reversed(queue) if role not in search.found]
        counts = np.cumsum([len(search.wanted) for search in searches])
        searches = searches[: max(int(np.sum(counts <= room)), 1)]
        while searches:
            times = np.concatenate([search.wanted for search in searches]).tolist()
            if (number := self._host.fetch(device, times, now, can_wait=True)) is not None:
                self._requests[device.id] = number, _Request(role, searches, now)
                for search in searches:
                    search.asked += 1
                return
            searches = searches[: len(searches) // 2]

    def _fits(self, role: str, device: DeviceShadow) -> bool:
        loaded_model = device.loaded_model if device.connected else None
        return bool(
            loaded_model
            and loaded_model.role.name == role
            and _same_readings(loaded_model.model, self._model)
        )

    def _end(self, search: Search, now: float) -> None:
        self._remove(search)
        if search.found.keys() >= self._layout.columns.keys():
            search.done(*search.result(self._layout), now)
        else:
            search.done(np.empty(0), np.empty((0, 0), np.float32), now)

    def _remove(self, search: Search) -> None:
        self.waiting[search.subject].remove(search)
        self.count -= 1
        if not self.waiting[search.subject]:
            del self.waiting[search.subject]

    def _new_labelled(self) -> LabelledReadings:
        return LabelledReadings(self._layout.features, self._model.classes, self._model.period_s)

    def _follow_model(self) -> None:
        """What was found under a model with other columns is of no use."""
        before, self._model = self._model, self._host.plans[self._kind].current
        if alike(before, self._model):
            return
        self._layout = Layout(self._model)
        if _same_readings(before, self._model):
            self._labelled.put_first(self._model.classes)
            return
        self._labelled, self._cache = self._new_labelled(), ReadingCache(CACHE_BYTES)
        self._requests.clear()
        for queue in self.waiting.values():
            for search in queue:
                search.found.clear()


def _same_readings(first: Model, second: Model) -> bool:
    def shape(model: Model) -> object:
        roles = [(role.name, role.part.columns, role.part.window_rows) for role in model.roles]
        return Layout(model).features, roles

    return first is second or shape(first) == shape(second)
