"""What each frame from the central does to the agent."""

from collections.abc import Callable

from lociq.agent.connection import Connection
from lociq.agent.occasions import DeviceNews
from lociq.agent.packer import Packer
from lociq.agent.sampling import sample_runs
from lociq.agent.sender import Sender
from lociq.agent.site import LocalSite
from lociq.agent.state import ALONE, AgentState
from lociq.protocol import frames
from lociq.protocol.packets import SEEN_MODULUS, DownlinkPacket
from lociq.protocol.terms import Terms

LONGEST_BAR_S = 7 * 86400


class Orders:
    def __init__(
        self,
        state: AgentState,
        connection: Connection,
        packer: Packer,
        sender: Sender,
        site: LocalSite,
        replan: Callable[[float], None],
    ) -> None:
        self._state, self._connection, self._sender = state, connection, sender
        self._packer, self._site, self._replan = packer, site, replan
        self._may_be_new_central = False
        """One that does not know the terms cannot read any values until it has set others."""

    def obey(self, packet: DownlinkPacket, now: float) -> None:
        connection, news = self._connection, self._site.sources.get(ALONE)
        is_addressed = False
        for frame in packet.frames:
            match frame:
                case frames.ToDevice():
                    news, is_addressed = self._packer.devices.get(frame.number), True
                case frames.Resync() if not is_addressed:
                    self._resync(frame)
                case frames.Welcome() if frame.boot == connection.boot:
                    self._welcome(frame, now)
                case frames.ComeBack() if not connection.is_welcome:
                    connection.bar(now + min(frame.seconds, LONGEST_BAR_S))
                case Terms() if frame.serial > self._state.terms.serial:
                    self._agree(frame, now)
                case frames.Piece():
                    self._add_piece(frame, now)
                case _ if news:
                    self._obey_device(news, frame, packet.seen, now)

    def _obey_device(self, news: DeviceNews, frame: frames.Downlink, seen: int, now: float) -> None:
        site, device = self._site, news.device
        match frame:
            case frames.Resync():
                self._packer.introduce(news, columns_too=True)
            case frames.Assignment():
                site.assign(news, frame, now)
            case frames.Retire() if device.source != ALONE:
                site.retire(news, now)
            case frames.Stored():
                device.journal.forget(frame.through)
            case frames.Recall():
                device.journal.rewind(frame.after)
                site.note(news, now)
            case frames.ModelOffer():
                self._consider(news, frame, now)
            case frames.Calibrate():
                site.restarted(news, device.calibrate(frame, now), now)
            case _ if self._connection.is_welcome:
                self._answer(news, frame, seen, now)

    def _answer(self, news: DeviceNews, frame: frames.Downlink, seen: int, now: float) -> None:
        decider, sender = news.device.decider, self._sender
        is_latest = news.device.source != ALONE or seen == self._connection.seq % SEEN_MODULUS
        match frame:
            case frames.Ask() if is_latest and news.composer.reference:
                sender.answer(news, now, request=frame)
            case frames.Poll() if decider.decision and decider.pipeline:
                decider.pipeline.policy.reconsider()
                decider.conclude()
                self._site.restarted(news, False, now)
                sender.answer(news, now, request=frame)
            case frames.Fetch():
                sender.answer(news, now, [decider.fetch(frame, now)])
            case frames.SampleRequest():
                sender.answer(news, now, sample_runs(decider.ring, frame, now))

    def _resync(self, frame: frames.Resync) -> None:
        state = self._state
        if frame.boot != self._connection.boot and frame.epoch >= state.epoch:
            # The central follows an earlier start, whose count of epochs this one has lost.
            for saved in state.devices.values():
                saved.journal.move(state.epoch, frame.epoch + 1)
            self._connection.begin_epoch(frame.epoch + 1)
            state.revision += 1
        self._packer.demand_keyframe(columns_too=True)
        self._may_be_new_central = True

    def _welcome(self, frame: frames.Welcome, now: float) -> None:
        if self._connection.is_welcome:
            return
        state, offset_s = self._state, frame.clock_s - now
        # The device's own wall clock cannot be trusted to say for how long it was off.
        off_s = 0 if state.central_offset_s is None else offset_s - state.central_offset_s
        if state.reboot_epoch and off_s > state.account.costs.answer_s:
            for saved in state.devices.values():
                saved.journal.backdate(state.reboot_epoch, off_s)
            state.account.was_off(off_s, now)
            state.revision += 1
        state.central_offset_s, state.reboot_epoch = offset_s, 0
        self._connection.welcomed()
        self._sender.review_soon()

    def _agree(self, terms: Terms, now: float) -> None:
        self._state.terms = terms
        self._replan(now)
        self._state.account.recall(terms.spent, now)
        self._sender.review_soon()
        for news in self._site.sources.values():
            if self._may_be_new_central:
                news.device.values.tell_again()
            self._site.assign(news, None, now)
        self._may_be_new_central = False

    def _consider(self, news: DeviceNews, offer: frames.ModelOffer, now: float) -> None:
        models = self._state.models
        before = models.downloading and models.partial
        models.consider(news.number, offer)
        if before is not (models.downloading and models.partial):
            self._end_wait()
        if news.number not in models.offers:
            self._take_model(news, offer.model, now)

    def _add_piece(self, piece: frames.Piece, now: float) -> None:
        models = self._state.models
        if models.add(piece):
            self._end_wait()
            if models.partial and not models.partial.missing_bytes:
                for number in models.finish():
                    self._take_model(self._packer.devices[number], piece.model, now)

    def _take_model(self, news: DeviceNews, model: int, now: float) -> None:
        if part := self._state.models.get(model):
            self._site.run(news, part, now)
        elif news.device.refused_model != model:
            news.device.refused_model = model
            self._site.restarted(news, True, now)

    def _end_wait(self) -> None:
        """The download has moved on, so the next piece can be asked for."""
        if self._connection.is_welcome:
            self._state.account.reserve(0)
            self._connection.answered()
