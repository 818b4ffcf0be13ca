"""From chunks of bytes to blocks: lines of CSV or of `name:value`, or JSON objects."""

import codecs
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from lociq.agent.inputs.block import Block, ParsedLine, Reject, blocks_of
from lociq.agent.inputs.cells import CellReader, NamedCells
from lociq.agent.inputs.objects import MAX_READING_BYTES, TOO_LONG, ObjectJoiner, json_cells
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.rows import CsvLines
from lociq.parsing.headers import labelled_cells, undecorated

log = logging.getLogger(__name__)

CHUNK_BYTES = 1 << 16
_SETTLING_LINES = 5


def text_blocks(
    chunks: Iterable[bytes],
    reject: Reject,
    options: InputOptions,
    names: Sequence[str] = (),
    joined_late: bool = False,
) -> Iterator[Block]:
    """An empty chunk says that the input has ended cleanly, and so ends its last line."""
    parser = _LineParser(reject, options, names, headed=not joined_late)
    for lines in line_batches(chunks, reject, options.encoding, joined_late):
        yield from parser.read(lines)
    parser.objects.give_up()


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
            if not garbled and (garbled := any("\ufffd" in line for line in ended)):
                log.warning("some of the input is not %s; check --encoding, or the baud", encoding)
            if lines := list(filter(str.strip, ended)):
                yield lines
        if not skipping:
            rest += tail
        if len(rest) > MAX_READING_BYTES:
            reject(rest, TOO_LONG)
            rest, skipping = "", True


class _LineParser:
    """A stream keeps the form of its first reading, whatever a boot log prints later. Only JSON,
    which nothing else looks like, is taken at any time."""

    def __init__(
        self, reject: Reject, options: InputOptions, names: Sequence[str], headed: bool
    ) -> None:
        cells = CellReader(reject, options.decimal)
        self.objects = ObjectJoiner(reject)
        self._reject, self._named = reject, NamedCells(cells)
        self._csv = CsvLines(cells, reject, options.backend, names, headed)
        self._is_json, self._labelled_lines = False, 0

    def read(self, lines: list[str]) -> Iterable[Block]:
        if not (self._is_json or self.objects.unfinished) and (
            plain := self._csv.read_plain(lines)
        ):
            return plain
        return blocks_of(self._parse(lines))

    def _parse(self, lines: list[str]) -> Iterator[ParsedLine]:
        records = self.objects.add(filter(str.strip, map(undecorated, lines)))
        for is_object, run in groupby(records, lambda record: record.startswith(("{", "[{"))):
            if is_object or self._is_json:
                yield from self._objects(run)
            else:
                yield from self._plain_text(list(run))

    def _objects(self, records: Iterable[str]) -> Iterator[ParsedLine]:
        for record in records:
            try:
                if record not in ("[", "]") and record[0] != "#":
                    parsed = self._named.read(json_cells(record))
                    self._is_json = True
                    yield parsed
            except ValueError as reason:
                self._reject(record, str(reason))

    def _plain_text(self, lines: list[str]) -> Iterator[ParsedLine]:
        if self._csv.started:
            yield from self._csv.read(lines)
            return
        # A line such as `Serial: 1042` may be a table's title, so one alone settles nothing.
        pairs = [labelled_cells(line) for line in lines]
        labelled = sum(cells is not None for cells in pairs)
        if self._labelled_lines < _SETTLING_LINES and 2 * labelled < len(lines):
            yield from self._csv.read(lines)
            return
        self._labelled_lines += labelled
        for line, cells in zip(lines, pairs, strict=True):
            if cells:
                yield self._named.read(cells)
            elif line[0] != "#":
                self._reject(line, "no pairs of a name and a value")
