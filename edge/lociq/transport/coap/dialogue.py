"""What a device says to its gateway. No I/O happens here.

Each dialogue is a generator: it yields a request, and is sent the response to it.
"""

from collections.abc import Generator
from itertools import count
from typing import TypeVar

from aiocoap import Code, Message

from lociq.common.errors import MalformedError
from lociq.transport.coap.blocks import MAX_BODY_BYTES, BlockNumber, block_of
from lociq.transport.coap.keys import DeviceKeys
from lociq.transport.coap.security import EDHOC_PATH, KeyExchangeInitiator, OscoreContext

_Outcome = TypeVar("_Outcome")
Dialogue = Generator[Message, Message, _Outcome]

_FAULTS = {
    Code.GATEWAY_TIMEOUT: "the central does not answer the gateway",
    Code.SERVICE_UNAVAILABLE: "the gateway has no broker",
}


class DialogueError(Exception):
    """The message says why, for the log."""


class SessionLostError(DialogueError):
    """Only a new key exchange can help."""


def agree_keys(keys: DeviceKeys, share: int) -> Dialogue[OscoreContext]:
    """The gateway needs the device's share for its topic, and EDHOC has a free byte for it."""
    exchange = KeyExchangeInitiator(keys, own_id=bytes([share]))
    try:
        response = yield _edhoc_request(exchange.first_request())
        if not response.code.is_successful():
            raise DialogueError(f"the gateway answered {response.code}")
        response = yield _edhoc_request(exchange.second_request(response.payload))
        if not response.code.is_successful():
            raise DialogueError("the gateway does not know this device's key")
        return exchange.finish(response.payload)
    except MalformedError:
        raise DialogueError("the gateway's key is not the one in the key file") from None


def deliver(context: OscoreContext, packet: bytes) -> Dialogue[bytes]:
    """Return the central's answer, which is empty if it had nothing to say."""
    for number in count():
        payload, block = block_of(packet, number)
        response = yield from _protected(context, payload=payload, block1=block)
        if not (block and block.more):
            break
    answer: bytes = response.payload
    while (block := response.opt.block2) and block.more:
        if len(answer) >= MAX_BODY_BYTES or not response.payload:
            raise DialogueError("the gateway's answer does not end")
        response = yield from _protected(context, block2=BlockNumber(block.block_number + 1))
        answer += response.payload
    return answer


def _edhoc_request(payload: bytes) -> Message:
    return Message(code=Code.POST, uri_path=EDHOC_PATH, payload=payload)


def _protected(context: OscoreContext, **contents: object) -> Dialogue[Message]:
    request, request_id = context.protect(Message(code=Code.POST, **contents))
    try:
        response, _ = context.opened((yield request), request_id)
    except MalformedError:
        raise SessionLostError("the gateway no longer has this session's keys") from None
    if not response.code.is_successful():
        raise DialogueError(_FAULTS.get(response.code, f"the gateway answered {response.code}"))
    return response
