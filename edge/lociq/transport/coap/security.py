"""EDHOC (RFC 9528) and OSCORE (RFC 8613), put together from lakers and aiocoap.

A session's keys come from a fresh exchange, and live only in memory. So no counter has to survive
a power cut, and neither a restored card nor a restarted gateway can repeat a nonce.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cbor2
import lakers
from aiocoap import Message, oscore
from cryptography.hazmat.primitives.asymmetric import ec

from lociq.common.errors import MalformedError
from lociq.transport.coap.keys import DeviceKeys, KeyPair, PublicKey

EDHOC_PATH = (".well-known", "edhoc")
FIRST_MESSAGE = cbor2.dumps(True)
"""What stands before message 1. Before message 3 stands the session's id."""
_BY_KEY_ID = lakers.CredentialTransfer.ByReference
_COSE_KEY_ID = 4


class OscoreContext(oscore.CanProtect, oscore.CanUnprotect, oscore.SecurityContextUtils):  # type: ignore[misc]
    """With the parameters that RFC 9528, appendix A.1, gives for cipher suite 2."""

    alg_aead = oscore.algorithms["AES-CCM-16-64-128"]
    hashfun = oscore.hashfunctions["sha256"]
    id_context = echo_recovery = None

    def __init__(self, edhoc: Any, sender_id: bytes, recipient_id: bytes) -> None:
        self.sender_id, self.recipient_id = sender_id, recipient_id
        secret = edhoc.edhoc_exporter(0, [], self.alg_aead.key_bytes)
        self.derive_keys(edhoc.edhoc_exporter(1, [], 8), secret)
        self.sender_sequence_number = 0
        # Requests go one at a time, so one that is older than the latest is never wanted.
        self.recipient_replay_window = oscore.ReplayWindow(1, lambda: None)
        self.recipient_replay_window.initialize_empty()

    def post_seqnoincrease(self) -> None:
        """There is nothing to store."""

    def opened(self, message: Message, request_id: object = None) -> tuple[Message, Any]:
        """Raises MalformedError if `message` is forged, replayed or under other keys."""
        with _from_outside():
            plain, request_id = self.unprotect(message, request_id)
            return plain, request_id


class KeyExchangeInitiator:
    """The device's half. `own_id` is one byte, under 24, which the gateway learns unaltered."""

    def __init__(self, keys: DeviceKeys, own_id: bytes) -> None:
        self._keys, self._own_id, self._session_id = keys, own_id, b""
        self._edhoc = lakers.EdhocInitiator()

    def first_request(self) -> bytes:
        return FIRST_MESSAGE + bytes(self._edhoc.prepare_message_1(self._own_id))

    def second_request(self, message_2: bytes) -> bytes:
        own, gateway = self._keys.own, self._keys.gateway
        with _from_outside():
            _check_point(cbor2.loads(message_2)[:32])
            self._session_id = self._edhoc.parse_message_2(message_2)[0]
            self._edhoc.verify_message_2(own.secret, own.public.credential, gateway.credential)
            message_3 = self._edhoc.prepare_message_3(_BY_KEY_ID)[0]
        return cbor2.dumps(self._session_id) + bytes(message_3)

    def finish(self, message_4: bytes) -> OscoreContext:
        with _from_outside():
            _check_ciphertext(message_4)
            self._edhoc.process_message_4(message_4)
        return OscoreContext(self._edhoc, self._session_id, self._own_id)


class KeyExchangeResponder:
    """The gateway's half."""

    def __init__(self, own: KeyPair, session_id: bytes, message_1: bytes) -> None:
        self._session_id = session_id
        self._edhoc = lakers.EdhocResponder(own.secret, own.public.credential)
        with _from_outside():
            items = cbor2.CBORDecoder(io.BytesIO(message_1))
            _method, _suites, ephemeral_key = (items.decode() for _ in range(3))
            _check_point(ephemeral_key)
            self.peer_id: bytes = self._edhoc.process_message_1(message_1)[0]
            if len(self.peer_id) != 1:
                raise ValueError("the device's id is not one byte")
            self.message_2: bytes = self._edhoc.prepare_message_2(_BY_KEY_ID, session_id)

    def finish(
        self, message_3: bytes, key_of: Callable[[bytes], PublicKey]
    ) -> tuple[PublicKey, bytes, OscoreContext]:
        """Return the key that the device proved it holds, message 4, and the session's context."""
        with _from_outside():
            _check_ciphertext(message_3)
            key = key_of(cbor2.loads(self._edhoc.parse_message_3(message_3)[0])[_COSE_KEY_ID])
            self._edhoc.verify_message_3(key.credential)
            message_4 = self._edhoc.prepare_message_4()
        return key, message_4, OscoreContext(self._edhoc, self.peer_id, self._session_id)


def decode(datagram: bytes) -> Message:
    with _from_outside():
        return Message.decode(datagram)


def session_id_of(request: Message) -> bytes:
    """Of a protected request, or of one that carries message 3."""
    with _from_outside():
        if request.opt.oscore is None:
            return request.payload[1:3]  # type: ignore[no-any-return]
        return bytes(oscore.verify_start(request)[oscore.COSE_KID])


def _check_point(x: bytes) -> None:
    """lakers refuses a point off the curve by a panic, which would fill the log."""
    ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), b"\x02" + x)


def _check_ciphertext(message: bytes) -> None:
    """lakers can panic on a message 3 or 4 that is not one CBOR byte string of 8 to 255 bytes."""
    ciphertext = cbor2.loads(message)
    if not isinstance(ciphertext, bytes) or cbor2.dumps(ciphertext) != message:
        raise ValueError("the message is not one byte string")
    if not OscoreContext.alg_aead.tag_bytes <= len(ciphertext) <= 255:
        raise ValueError("the message is shorter than its tag, or longer than lakers reads")


@contextmanager
def _from_outside() -> Iterator[None]:
    """The libraries raise many kinds of error on bad bytes, and a Rust panic is no Exception."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise MalformedError(f"a CoAP message was refused ({error!r})") from None
