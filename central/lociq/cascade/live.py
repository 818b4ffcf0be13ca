"""A worker on a real broker, and a trace sent through such workers."""

import logging
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing

import numpy as np

from lociq.cascade import messages
from lociq.cascade.dispatcher import MAX_PENDING, PATIENCE_S, Dispatcher
from lociq.cascade.layout import SOURCE
from lociq.cascade.messages import Letter, Presence
from lociq.cascade.plan import Plan
from lociq.cascade.worker import HEARTBEAT_S, Worker
from lociq.common.arrays import Floats, Readings
from lociq.common.errors import LociqError, MalformedError
from lociq.inference.gate import Scorer
from lociq.protocol.topics import Topics
from lociq.transport.mqtt.broker import Broker
from lociq.transport.mqtt.link import Link, Message

log = logging.getLogger(__name__)


def new_session() -> int:
    return secrets.randbits(60)


class Post:
    """The letters of one stage, or of the source, over a link."""

    def __init__(self, plan: Plan, address: int, broker: Broker, topics: Topics) -> None:
        self._plan, self._topics, self._damaged = plan, topics, 0
        inbox = [self._topic(address)]
        if address == SOURCE:
            self.link = Link(broker, topics.client_id(f"cascade-{secrets.token_hex(4)}"), inbox)
        else:
            gone = Message(self._topic(SOURCE), messages.encode(Presence(address, False)), False)
            client_id = topics.client_id(f"worker-{plan.id}-{address}")
            self.link = Link(broker, client_id, inbox, will=lambda: gone)

    def send(self, letters: Iterable[Letter]) -> None:
        for to, message in letters:
            self.link.publish(self._topic(to), messages.encode(message))

    def receive(self, timeout_s: float) -> Iterator[messages.Message]:
        for event in self.link.poll(timeout_s):
            if isinstance(event, Message) and not event.retained:
                try:
                    yield messages.decode(event.payload, self._plan)
                except MalformedError as error:
                    self._damaged += 1
                    if self._damaged.bit_count() == 1:
                        log.warning("dropped %s (%d so far)", error, self._damaged)

    def _topic(self, address: int) -> str:
        return self._topics.side(messages.path(self._plan, address))


def serve(worker: Worker, post: Post, stopping: Callable[[], bool]) -> None:
    with closing(post.link):
        while not stopping():
            for message in post.receive(HEARTBEAT_S / 2):
                post.send(worker.receive(message) + worker.tick(time.monotonic()))
            if post.link.connected:
                post.send(worker.tick(time.monotonic()))
        post.send([(SOURCE, Presence(worker.stage, False))])


def run_on_workers(plan: Plan, here: Mapping[int, Scorer], values: Readings, post: Post) -> Floats:
    """Like `run_plan`. If a worker stays away, the readings that are left stay unscored."""
    session, fed = new_session(), 0
    dispatcher = Dispatcher(plan, here, session, time.monotonic())
    scores = np.full((len(plan.layout), len(values)), np.nan)
    crew, give_up_at = dispatcher.crew, np.inf
    post.link.patient = False
    with closing(post.link):
        while (fed < len(values) or dispatcher.pending) and time.monotonic() < give_up_at:
            whole = len(crew.alive | set(here)) == len(plan.layout)
            while whole and fed < len(values) and dispatcher.pending < MAX_PENDING // 8:
                rows = values[fed : fed + dispatcher.batch_readings]
                fed += len(dispatcher.submit(rows, time.monotonic()))
            post.send(dispatcher.letters)
            dispatcher.letters.clear()
            for message in post.receive(HEARTBEAT_S * bool(dispatcher.pending or not whole)):
                dispatcher.receive(message, time.monotonic())
            post.link.patient |= post.link.connected
            dispatcher.tick(time.monotonic())
            if crew.dead and not fed:
                names = ", ".join(plan.query.names[stage] for stage in sorted(crew.dead))
                raise LociqError(
                    f"no worker of plan {plan.id} answers for {names}; "
                    "start `lociq cascade worker` for each"
                )
            while crew.notices:
                log.warning("%s", crew.notices.pop(0))
            while dispatcher.verdicts:
                found = dispatcher.verdicts.pop()
                scores[:, found.tickets - session] = found.scores
            give_up_at = min(give_up_at, time.monotonic() + PATIENCE_S) if crew.dead else np.inf
    return scores
