"""A packet that is too long for one datagram travels in blocks (RFC 7959), each one protected."""

from typing import NamedTuple

from lociq.transport.costs import COAP_BLOCK_BYTES

MAX_BODY_BYTES = 128 * COAP_BLOCK_BYTES
_SIZE_EXPONENT = COAP_BLOCK_BYTES.bit_length() - 5


class BlockNumber(NamedTuple):
    """The value of a Block option."""

    number: int
    more: bool = False
    size_exponent: int = _SIZE_EXPONENT


def block_of(body: bytes, number: int) -> tuple[bytes, BlockNumber | None]:
    """A body that fits one datagram needs no option."""
    start, end = number * COAP_BLOCK_BYTES, (number + 1) * COAP_BLOCK_BYTES
    option = BlockNumber(number, end < len(body)) if len(body) > COAP_BLOCK_BYTES else None
    return body[start:end], option
