"""Binary samples of a fast sensor: bare, as `arecord -t raw` gives them, or in a WAV file."""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from lociq.agent.inputs.block import Block, Reject
from lociq.agent.inputs.options import InputOptions
from lociq.common.arrays import Readings
from lociq.common.errors import LociqError
from lociq.parsing.names import by_position
from lociq.protocol.codebook import MAX_FEATURES

SAMPLE_FORMATS = "u8, s8, s16le, u16le, s24le, s32le, f32le or f64le, or those with be"
_MAX_WAV_HEADER_BYTES = 1 << 20
_ENDLESS_BYTES = 0x7FFF0000
"""A program that writes into a pipe cannot know the length, and gives 0 or at least this."""
_WAV_INTEGERS, _WAV_FLOATS, _WAV_EXTENSIBLE = 1, 3, 0xFFFE


@dataclass(frozen=True)
class SampleFormat:
    kind: str
    """NumPy's letter: i, u or f."""
    size_bytes: int
    byte_order: str = "<"
    spare_bits: int = 0
    """At the top of each sample. ALSA keeps 24 bits in the low three of four bytes."""

    @classmethod
    def parse(cls, text: str) -> "SampleFormat":
        """Takes FFmpeg's names, such as s16le, and ALSA's, such as S16_LE."""
        name = text.lower().replace("_", "").replace("float64", "f64").replace("float", "f32")
        if padded := re.fullmatch(r"s24_([lb])e", text.lower()):
            return cls("i", 4, ">" if padded[1] == "b" else "<", spare_bits=8)
        match = re.fullmatch(r"([su](?:8|16|24|32)|f32|f64)3?(le|be)?", name)
        if not match or match[1] == "u24":
            raise LociqError(f"{text!r} is no format of samples; give {SAMPLE_FORMATS}")
        kind = match[1][0].replace("s", "i")
        return cls(kind, int(match[1][1:]) // 8, ">" if match[2] == "be" else "<")

    def decode(self, data: bytes) -> Readings:
        if self.size_bytes != 3:
            samples = np.frombuffer(data, f"{self.byte_order}{self.kind}{self.size_bytes}")
            if self.spare_bits:
                samples = samples << self.spare_bits >> self.spare_bits
            with np.errstate(over="ignore", invalid="ignore"):
                return samples.astype(np.float32)
        triples = np.frombuffer(data, np.uint8).reshape(-1, 3)
        padded = np.zeros((len(triples), 4), np.uint8)
        padded[:, 1:] = triples if self.byte_order == "<" else triples[:, ::-1]
        return np.asarray(padded.view("<i4")[:, 0] >> 8, np.float32)


def whole_frames(chunks: Iterable[bytes], frame_bytes: int) -> Iterator[bytes]:
    """The same bytes, cut only between one frame of samples and the next."""
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        whole = len(data) - len(data) % frame_bytes
        rest = data[whole:]
        if whole:
            yield data[:whole]


@dataclass(frozen=True)
class PcmDecoder:
    """A value is the sample's own number times `scale`."""

    format: SampleFormat
    names: tuple[str, ...]
    rate_hz: float | None = None
    scale: float = 1.0

    def __call__(
        self, chunks: Iterable[bytes], _reject: Reject, _options: InputOptions
    ) -> Iterator[Block]:
        period_s = 1 / self.rate_hz if self.rate_hz else 0.0
        for data in whole_frames(chunks, self.format.size_bytes * len(self.names)):
            values = self.format.decode(data).reshape(-1, len(self.names))
            if self.scale != 1:
                values *= np.float32(self.scale)
            yield Block(self.names, values, period_s=period_s)


def channel_names(channels: int, names: Sequence[str]) -> tuple[str, ...]:
    if not 0 < channels <= MAX_FEATURES:
        raise LociqError(f"the input has {channels} channels; give 1 to {MAX_FEATURES}")
    if names and len(names) != channels:
        raise LociqError(f"the input has {channels} channels; give as many names, not {len(names)}")
    return tuple(names) or by_position(channels)


@dataclass(frozen=True)
class WavDecoder:
    """The standard library's reader takes neither floats, nor more than two channels' usual
    header, nor a stream of unknown length."""

    names: tuple[str, ...] = ()
    scale: float = 1.0

    def __call__(
        self, chunks: Iterable[bytes], reject: Reject, options: InputOptions
    ) -> Iterator[Block]:
        chunks, start = iter(chunks), b""
        for chunk in chunks:
            start += chunk
            if found := _wav_header(start):
                break
            if len(start) > _MAX_WAV_HEADER_BYTES or (start and not chunk):
                raise LociqError("the WAV input has no samples after its header; record it again")
        else:
            return
        description, offset, size = found
        samples = _first_bytes(chain([start[offset:]], chunks), size)
        yield from self._decoder(description)(samples, reject, options)

    def _decoder(self, description: bytes) -> PcmDecoder:
        code, channels, rate_hz, _, frame_bytes, bits = struct.unpack_from(
            "<HHIIHH", description.ljust(16, b"\0")
        )
        if code == _WAV_EXTENSIBLE:
            code = int.from_bytes(description[24:26], "little")
        if code == _WAV_INTEGERS and bits == 24 and frame_bytes == 4 * channels:
            format = SampleFormat.parse("S24_LE")
        elif code == _WAV_INTEGERS and bits in (8, 16, 24, 32):
            format = SampleFormat("u" if bits == 8 else "i", bits // 8)
        elif code == _WAV_FLOATS and bits in (32, 64):
            format = SampleFormat("f", bits // 8)
        else:
            raise LociqError("the WAV input is compressed or damaged; convert it to plain PCM")
        return PcmDecoder(format, channel_names(channels, self.names), rate_hz, self.scale)


def _wav_header(start: bytes) -> tuple[bytes, int, int] | None:
    """The `fmt ` chunk, and where the samples start and how many bytes they take, once known."""
    if len(start) >= 12 and (start[:4] not in (b"RIFF", b"RF64") or start[8:12] != b"WAVE"):
        raise LociqError("the input is no WAV; for bare samples use pcm: with a format")
    offset, description = 12, b""
    while offset + 8 <= len(start):
        kind, size = struct.unpack_from("<4sI", start, offset)
        offset += 8
        if kind == b"data":
            return description, offset, size
        if kind == b"fmt ":
            description = start[offset : offset + size]
        offset += size + size % 2
    return None


def _first_bytes(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Tags may follow the samples."""
    if not 0 < size < _ENDLESS_BYTES:
        yield from chunks
        return
    for chunk in chunks:
        yield chunk[:size]
        size = max(size - len(chunk), 0)
