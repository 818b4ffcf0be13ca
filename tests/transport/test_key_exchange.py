"""The two halves of the key exchange, with one of its four messages damaged."""

import cbor2
import pytest

from lociq.common.errors import MalformedError
from lociq.transport.coap.keys import KeyPair
from lociq.transport.coap.security import FIRST_MESSAGE, KeyExchangeInitiator, KeyExchangeResponder
from tests.support.coap import enrolled

DAMAGE = {
    "cut short": lambda message, n: message[: n % len(message)],
    "another first byte": lambda message, n: bytes([message[0] ^ n]) + message[1:],
    "another stated length": lambda message, n: bytes([0x58, n]) + message[2:-1],
    "a string of zeros": lambda _, n: cbor2.dumps(bytes(n - 1)),
    "a long string": lambda _, n: cbor2.dumps(bytes(240 + n)),
}


def exchange_keys(in_transit):
    gateway, session_id = KeyPair.generate(), b"id"
    device = enrolled(["a"], gateway)["a"]
    initiator = KeyExchangeInitiator(device, b"\x03")
    message_1 = initiator.first_request().removeprefix(FIRST_MESSAGE)
    responder = KeyExchangeResponder(gateway, session_id, in_transit(1, message_1))
    request = initiator.second_request(in_transit(2, responder.message_2))
    message_3 = request.removeprefix(cbor2.dumps(session_id))
    _, message_4, theirs = responder.finish(in_transit(3, message_3), lambda _: device.own.public)
    return initiator.finish(in_transit(4, message_4)), theirs


def test_whole_messages_give_both_halves_the_same_keys():
    ours, theirs = exchange_keys(lambda _, message: message)
    assert (ours.sender_key, ours.recipient_key) == (theirs.recipient_key, theirs.sender_key)


@pytest.mark.parametrize("number", [1, 2, 3, 4])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_message_is_refused_with_nothing_in_the_log(number, damage, capfd):
    for n in range(1, 41):
        with pytest.raises(MalformedError):
            exchange_keys(lambda at, message, n=n: damage(message, n) if at == number else message)
    assert capfd.readouterr().err == ""
