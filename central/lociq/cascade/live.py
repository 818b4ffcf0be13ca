"""A worker on a real broker, and a trace sent through such workers."""

import logging
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing

import numpy as np

from lociq.cascade import messages
from lociq.cascade.dispatcher import GIVE_UP_S, MAX_PENDING, Dispatcher
from lociq.cascade.layout import SOURCE
from lociq.cascade.messages import Envelope, Presence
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


class StageLink:
    """Sends and receives the messages of one stage, or of the source."""

    def __init__(self, plan: Plan, address: int, broker: Broker, topics: Topics) -> None:
        self._plan, self._topics, self._damaged = plan, topics, 0
        inbox = [self._topic(address)]
        if address == SOURCE:
            self.link = Link(broker, topics.client_id(f"cascade-{secrets.token_hex(4)}"), inbox)
        else:
            gone = Message(self._topic(SOURCE), messages.encode(Presence(address, False)), False)
            client_id = topics.client_id(f"worker-{plan.id}-{address}")
            self.link = Link(broker, client_id, inbox, will=lambda: gone)

    def send(self, outbox: Iterable[Envelope]) -> None:
        for to, message in outbox:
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


def serve(worker: Worker, stage_link: StageLink, stopping: Callable[[], bool]) -> None:
    with closing(stage_link.link):
        while not stopping():
            for message in stage_link.receive(HEARTBEAT_S / 2):
                stage_link.send(worker.receive(message) + worker.tick(time.monotonic()))
            if stage_link.link.connected:
                stage_link.send(worker.tick(time.monotonic()))
        stage_link.send([(SOURCE, Presence(worker.stage, False))])


def run_on_workers(
    plan: Plan, here: Mapping[int, Scorer], values: Readings, stage_link: StageLink
) -> Floats:
    """Like `run_plan`. If a worker stays away, the readings that are left stay unscored."""
    session, fed = new_session(), 0
    dispatcher = Dispatcher(plan, here, session, time.monotonic())
    scores = np.full((len(plan.layout), len(values)), np.nan)
    pool, give_up_at = dispatcher.pool, np.inf
    stage_link.link.patient = False
    with closing(stage_link.link):
        while (fed < len(values) or dispatcher.pending) and time.monotonic() < give_up_at:
            whole = len(pool.alive | set(here)) == len(plan.layout)
            while whole and fed < len(values) and dispatcher.pending < MAX_PENDING // 8:
                rows = values[fed : fed + dispatcher.batch_readings]
                fed += len(dispatcher.submit(rows, time.monotonic()))
            stage_link.send(dispatcher.outbox)
            dispatcher.outbox.clear()
            for message in stage_link.receive(HEARTBEAT_S * bool(dispatcher.pending or not whole)):
                dispatcher.receive(message, time.monotonic())
            stage_link.link.patient |= stage_link.link.connected
            dispatcher.tick(time.monotonic())
            if pool.dead and not fed:
                names = ", ".join(plan.query.names[stage] for stage in sorted(pool.dead))
                raise LociqError(
                    f"no worker of plan {plan.id} answers for {names}; "
                    "start `lociq cascade worker` for each"
                )
            while pool.notices:
                log.warning("%s", pool.notices.pop(0))
            while dispatcher.verdicts:
                found = dispatcher.verdicts.pop()
                scores[:, found.tickets - session] = found.scores
            give_up_at = min(give_up_at, time.monotonic() + GIVE_UP_S) if pool.dead else np.inf
    return scores
