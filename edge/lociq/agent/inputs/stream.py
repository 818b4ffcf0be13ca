"""From chunks of bytes to blocks of readings, by way of lines."""

import codecs
import logging
from collections.abc import Iterable, Iterator, Sequence

from lociq.agent.inputs.block import Block, Reject
from lociq.agent.inputs.cells import CellReader
from lociq.agent.inputs.options import InputOptions
from lociq.parsing.objects import MAX_LINE_CHARS, TOO_LONG
from lociq.parsing.rows import Rows, TextReader

log = logging.getLogger(__name__)


def text_blocks(
    chunks: Iterable[bytes],
    reject: Reject,
    options: InputOptions,
    names: Sequence[str] = (),
    joined_late: bool = False,
) -> Iterator[Block]:
    """An empty chunk says that the input has ended cleanly, and so ends its last line."""
    text, cells = TextReader(names, headed=not joined_late), CellReader(reject, options)
    for lines in line_batches(chunks, reject, options.encoding, joined_late):
        try:
            for part in text.read(lines):
                if isinstance(part, Rows):
                    yield from cells.blocks(part)
                else:
                    reject(*part)
        except Exception as error:  # starting afresh would lose a pipe's header
            reject(lines[0], f"it, or a line that came with it, raised {error!r}")
    for skipped in text.finish():
        reject(*skipped)


def line_batches(
    chunks: Iterable[bytes], reject: Reject, encoding: str, joined_late: bool
) -> Iterator[list[str]]:
    """The lines that each chunk completes, but for blank ones.

    Half of 20.5 is a valid number too. So a last line that has no end is dropped, and so is the
    first line of a stream that was `joined_late`.
    """
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    rest, skipping, garbled = "", joined_late, False
    for chunk in chunks:
        try:
            text = decoder.decode(chunk) if chunk else "\n"
        except UnicodeError as error:  # UTF-16 without its byte order mark
            reject(repr(chunk[:20]), f"{error}; check --encoding")
            continue
        text = text.replace("\r", "\n").replace("\ufeff", "").replace("\0", "")
        *ended, tail = text.split("\n")
        if ended:
            ended[0] = "" if skipping else rest + ended[0]
            rest, skipping = "", False
            if not garbled and (garbled := "\ufffd" in text and "\ufffd" in "".join(ended)):
                log.warning("some of the input is not %s; check --encoding, or the baud", encoding)
            if lines := list(filter(str.strip, ended)):
                yield lines
        if not skipping:
            rest += tail
        if len(rest) > MAX_LINE_CHARS:
            reject(rest, TOO_LONG)
            rest, skipping = "", True
