"""The gateway's state machine. It is told the time, does no I/O, and never looks into a packet.

A device's request is published on its uplink topic, and held. The next message on its downlink
topic is the response. The device's id comes from the key that it proved, never from what it sends.
"""

import logging
import math
import secrets
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from aiocoap import Code, Message, Type

from lociq.common.errors import MalformedError
from lociq.protocol.topics import SHARES
from lociq.transport.coap import security
from lociq.transport.coap.blocks import MAX_BODY_BYTES, BlockNumber, block_of
from lociq.transport.coap.client import CENTRAL_TIMEOUT_S, RETRANSMISSIONS
from lociq.transport.coap.keys import KeyPair, PublicKey
from lociq.transport.costs import COAP_BLOCK_BYTES

log = logging.getLogger(__name__)

KEY_EXCHANGES_PER_S = 200
"""Anyone can start one, at a millisecond each. The rest of the time is for known devices."""
MAX_KEY_EXCHANGES = 8192
"""Under a flood each is still kept for 40 s, which outlasts two retransmissions."""
MAX_LONG_BODIES = 512

PeerAddress = tuple[Any, ...]
_Value = TypeVar("_Value")


class Datagram(NamedTuple):
    payload: bytes
    peer: PeerAddress


class BridgedUplink(NamedTuple):
    device: str
    share: int
    packet: bytes


class _ReplyTo(NamedTuple):
    peer: PeerAddress
    message_id: int
    token: bytes


@dataclass(slots=True)
class _Session:
    id: bytes
    device: str
    key: PublicKey
    share: int
    context: security.OscoreContext
    request: bytes
    """The latest one. A device that missed the response sends the very same bytes again."""
    response: bytes = b""
    repeats: int = 0


class _HeldRequest(NamedTuple):
    session: _Session
    reply_to: _ReplyTo
    request_id: object
    last_block: BlockNumber | None
    expires_at: float


class GatewayServer:
    """What is to be sent is left in `datagrams`, `uplinks` and `cut_off`, for the caller."""

    def __init__(self, key: KeyPair, devices: Mapping[str, PublicKey]) -> None:
        self.datagrams: list[Datagram] = []
        self.uplinks: list[BridgedUplink] = []
        self.cut_off: set[str] = set()
        """Devices whose session ended with their key."""
        self.has_broker = True
        self._key = key
        self._exchanges: OrderedDict[bytes, security.KeyExchangeResponder] = OrderedDict()
        self._sessions: dict[bytes, _Session] = {}
        self._session_of: dict[str, _Session] = {}
        self._held: OrderedDict[str, _HeldRequest] = OrderedDict()
        self._uploads: OrderedDict[bytes, bytes] = OrderedDict()
        self._downloads: OrderedDict[bytes, bytes] = OrderedDict()
        self._exchanges_allowed, self._allowed_at = 0.0, -math.inf
        self.admit(devices)

    @property
    def next_wake(self) -> float:
        return next((held.expires_at for held in self._held.values()), math.inf)

    def admit(self, devices: Mapping[str, PublicKey]) -> None:
        """Serve these devices from now on, and end the session of any other key."""
        self._devices = {key.id: (device, key) for device, key in devices.items()}
        for session in list(self._sessions.values()):
            if devices.get(session.device) != session.key:
                log.info("%s is revoked", session.device)
                self._end(session)
                self.cut_off.add(session.device)

    def from_device(self, datagram: bytes, peer: PeerAddress, now: float) -> None:
        """No stranger gets a response that is longer than the request, so none can amplify."""
        with suppress(MalformedError):
            request = security.decode(datagram)
            if request.mtype is not Type.CON or request.code != Code.POST:
                return
            reply_to = _ReplyTo(peer, request.mid, request.token)
            is_edhoc = request.opt.uri_path == security.EDHOC_PATH
            if is_edhoc and request.payload.startswith(security.FIRST_MESSAGE):
                self._begin_key_exchange(request.payload[1:], reply_to, now)
                return
            session_id = security.session_id_of(request)
            session = self._sessions.get(session_id)
            if session and datagram == session.request:
                self._repeat(session, peer)
            elif is_edhoc:
                self._finish_key_exchange(session_id, request.payload[3:], datagram, reply_to)
            elif request.opt.oscore is not None:
                self._open(session, request, datagram, reply_to, now)

    def from_central(self, device: str, packet: bytes) -> None:
        """What comes unasked is dropped: the device could not be reached with it."""
        if not (held := self._held.pop(device, None)):
            return
        if len(packet) > MAX_BODY_BYTES:
            self._answer(held, Code.BAD_GATEWAY)
            return
        payload, block = block_of(packet if len(packet) > 1 else b"", 0)
        if block:
            _remember(self._downloads, held.session.id, packet, MAX_LONG_BODIES)
        self._answer(held, Code.CHANGED, payload=payload, block1=held.last_block, block2=block)

    def tick(self, now: float) -> None:
        while self.next_wake <= now:
            self._answer(self._held.popitem(last=False)[1], Code.GATEWAY_TIMEOUT)

    def _begin_key_exchange(self, message_1: bytes, reply_to: _ReplyTo, now: float) -> None:
        earned = KEY_EXCHANGES_PER_S * (now - self._allowed_at)
        self._exchanges_allowed = min(self._exchanges_allowed + earned, KEY_EXCHANGES_PER_S)
        self._allowed_at = now
        if self._exchanges_allowed < 1:
            return  # a device sends it again
        self._exchanges_allowed -= 1
        while (name := secrets.token_bytes(2)) in self._sessions or name in self._exchanges:
            pass
        exchange = security.KeyExchangeResponder(self._key, name, message_1)
        _remember(self._exchanges, name, exchange, MAX_KEY_EXCHANGES)
        self._reply(reply_to, Message(code=Code.CHANGED, payload=exchange.message_2))

    def _finish_key_exchange(
        self, session_id: bytes, message_3: bytes, datagram: bytes, reply_to: _ReplyTo
    ) -> None:
        try:
            exchange = self._exchanges.pop(session_id)
            key, message_4, context = exchange.finish(message_3, lambda id: self._devices[id][1])
        except (KeyError, MalformedError):
            self._reply(reply_to, Message(code=Code.UNAUTHORIZED))
            return
        device, share = self._devices[key.id][0], exchange.peer_id[0] % SHARES
        if earlier := self._session_of.get(device):
            self._end(earlier)
        self.cut_off.discard(device)
        session = _Session(session_id, device, key, share, context, datagram)
        self._sessions[session_id] = self._session_of[device] = session
        session.response = self._reply(reply_to, Message(code=Code.CHANGED, payload=message_4))

    def _repeat(self, session: _Session, peer: PeerAddress) -> None:
        if session.response and session.repeats < RETRANSMISSIONS:
            session.repeats += 1
            self.datagrams.append(Datagram(session.response, peer))

    def _open(
        self,
        session: _Session | None,
        protected: Message,
        datagram: bytes,
        reply_to: _ReplyTo,
        now: float,
    ) -> None:
        try:
            if session is None:
                raise MalformedError("no such session")
            request, request_id = session.context.opened(protected)
        except MalformedError:
            self._reply(reply_to, Message(code=Code.UNAUTHORIZED))
            return
        session.request, session.response, session.repeats = datagram, b"", 0
        self._held.pop(session.device, None)  # the device has given up on that one
        block = request.opt.block1 and BlockNumber(*request.opt.block1)
        held = _HeldRequest(session, reply_to, request_id, block, now + CENTRAL_TIMEOUT_S)
        if request.opt.block2 and request.opt.block2.block_number:
            self._continue_download(held, request.opt.block2.block_number)
        else:
            self._continue_upload(held, request.payload)

    def _continue_upload(self, held: _HeldRequest, payload: bytes) -> None:
        session, block = held.session, held.last_block or BlockNumber(0)
        earlier = self._uploads.pop(session.id, b"")
        packet = (earlier if block.number else b"") + payload
        if len(packet) - len(payload) != block.number * COAP_BLOCK_BYTES:
            self._answer(held, Code.REQUEST_ENTITY_INCOMPLETE)
        elif len(packet) > MAX_BODY_BYTES:
            self._answer(held, Code.REQUEST_ENTITY_TOO_LARGE)
        elif not self.has_broker:
            self._answer(held, Code.SERVICE_UNAVAILABLE)
        elif block.more:
            _remember(self._uploads, session.id, packet, MAX_LONG_BODIES)
            self._answer(held, Code.CONTINUE, block1=block)
        else:
            self._held[session.device] = held
            self.uplinks.append(BridgedUplink(session.device, session.share, packet))

    def _continue_download(self, held: _HeldRequest, number: int) -> None:
        packet = self._downloads.pop(held.session.id, b"")
        payload, block = block_of(packet, number)
        if block and block.more:
            self._downloads[held.session.id] = packet
        code = Code.CHANGED if payload else Code.REQUEST_ENTITY_INCOMPLETE
        self._answer(held, code, payload=payload, block2=block)

    def _answer(self, held: _HeldRequest, code: Code, **contents: object) -> None:
        session = held.session
        response, _ = session.context.protect(Message(code=code, **contents), held.request_id)
        session.response = self._reply(held.reply_to, response)

    def _reply(self, reply_to: _ReplyTo, response: Message) -> bytes:
        response.mtype, response.mid, response.token = Type.ACK, reply_to.message_id, reply_to.token
        self.datagrams.append(Datagram(response.encode(), reply_to.peer))
        return self.datagrams[-1].payload

    def _end(self, session: _Session) -> None:
        del self._sessions[session.id], self._session_of[session.device]
        self._held.pop(session.device, None)
        self._uploads.pop(session.id, None)
        self._downloads.pop(session.id, None)


def _remember(recent: OrderedDict[bytes, _Value], key: bytes, value: _Value, limit: int) -> None:
    recent[key] = value
    if len(recent) > limit:
        recent.popitem(last=False)
