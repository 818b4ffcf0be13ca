"""Samples that come as bytes: bare, in a WAV file, and from IIO's buffer."""

import os
import struct
import time
import wave
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import wavfile

from lociq.agent.inputs import iio, iio_buffer
from lociq.agent.inputs.options import InputOptions
from lociq.agent.inputs.pcm import PcmDecoder, SampleFormat, WavDecoder
from lociq.agent.inputs.spec import open_input
from lociq.common.errors import LociqError
from lociq.traces.read import read_traces
from tests.support.processes import eventually

SAMPLES = np.array([[0, 1], [-120, 100], [27, -1]] * 400)


def decoded(decoder, data, chunk_bytes=7):
    chunks = [data[at : at + chunk_bytes] for at in range(0, len(data), chunk_bytes)]
    return np.concatenate([block.rows for block in decoder(chunks, print, InputOptions())])


def three_bytes(order):
    return b"".join(int(x).to_bytes(3, order, signed=True) for x in SAMPLES.ravel())


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("s8", SAMPLES.astype("i1").tobytes()),
        ("S16_LE", SAMPLES.astype("<i2").tobytes()),
        ("s16be", SAMPLES.astype(">i2").tobytes()),
        ("S24_3LE", three_bytes("little")),
        ("s24be", three_bytes("big")),
        ("s32le", SAMPLES.astype("<i4").tobytes()),
        ("FLOAT_LE", SAMPLES.astype("<f4").tobytes()),
        ("f64be", SAMPLES.astype(">f8").tobytes()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bare_samples_wherever_the_chunks_end(name, data):
    decoder = PcmDecoder(SampleFormat.parse(name), ("x", "y"), scale=0.5)
    assert_array_equal(decoded(decoder, data + b"\1"), SAMPLES / 2)


@pytest.mark.parametrize("kind", ["u1", "<i2", "<i4", "<f4"])
def test_a_wav_gives_its_samples_and_not_the_tags_after_them(kind):
    wavfile.write("a.wav", 12000, SAMPLES.astype(kind))
    data = Path("a.wav").read_bytes() + b"LIST\4\0\0\0INFO"
    assert_array_equal(decoded(WavDecoder(), data), SAMPLES.astype(kind))


def test_a_wav_on_a_pipe_has_no_length_and_may_have_the_longer_header():
    description = struct.pack("<HHIIHHHHIH14x", 0xFFFE, 2, 8000, 48000, 6, 24, 22, 24, 3, 1)
    header = b"RIFF\xff\xff\xff\xffWAVEfmt " + struct.pack("<I", 40) + description
    data = header + b"JUNK\1\0\0\0\0\0" + b"data\0\0\0\x80" + three_bytes("little")
    assert_array_equal(decoded(WavDecoder(), data), SAMPLES)


@pytest.mark.parametrize("top", [0, 0xFFFFFFFF])
def test_24_bits_in_32_as_arecord_writes_them(top):
    """The top byte is the sign or zero, as the driver pleases."""
    data = (SAMPLES.astype("<i4").view("<u4") & (top | 0xFFFFFF)).tobytes()
    description = struct.pack("<IHHIIHH", 16, 1, 2, 8000, 64000, 8, 24)
    header = b"RIFF\0\0\0\x80WAVEfmt " + description + b"data\0\0\0\x80"
    assert_array_equal(decoded(WavDecoder(), header + data), SAMPLES)
    assert_array_equal(decoded(PcmDecoder(SampleFormat.parse("S24_LE"), ("x", "y")), data), SAMPLES)


def write_wav(name):
    with wave.open(name, "wb") as file:
        file.setparams((2, 2, 12000, 0, "NONE", ""))
        file.writeframes(SAMPLES.astype("<i2").tobytes())


def test_a_wav_file_plays_at_its_rate_in_short_blocks():
    write_wav("a.wav")
    start_s = time.monotonic()
    blocks = list(open_input("a.wav?names=x,y").blocks())
    assert time.monotonic() - start_s >= 0.099
    assert blocks[0].columns == ("x", "y")
    assert_array_equal(np.concatenate([block.rows for block in blocks]), SAMPLES)


def test_takes_are_recorded_one_after_another_at_their_rate(lociq):
    write_wav("a.wav")
    for label in ("sound", "worn"):
        assert not lociq(
            "record", "--input", "a.wav", "-o", "t.csv", "--label", label, "--append"
        ).status
    trace = read_traces(["t.csv"])
    assert_array_equal(trace.values, np.tile(SAMPLES, (2, 1)))
    steps_s = np.diff(trace.times_s)
    assert steps_s[1199] > 60
    assert_allclose(np.delete(steps_s, 1199), 1 / 12000, atol=1.1e-6)


def test_a_command_and_a_named_pipe_give_samples(reading):
    Path("raw").write_bytes(struct.pack("<2h", 3, -4))
    assert reading("pcm:cmd:cat raw?format=s16le&names=x,y").next() == {"x": 3, "y": -4}
    os.mkfifo("pipe")
    reader = reading("pcm:pipe?format=s16le")
    Path("pipe").write_bytes(struct.pack("<h", 5))
    assert reader.next() == {"c1": 5}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("pcm:raw", "format=s16le"),
        ("pcm:raw?format=mp3", "no format of samples"),
        ("pcm:raw?format=s8&channels=3&names=x", "as many names"),
        ("pcm:raw?format=s8&channels=9999", "1 to 4096"),
        ("pcm:raw?format=s8", "no rate"),
        ("wav:raw", "no WAV"),
        ("wav:cut", "no samples"),
        ("wav:compressed", "plain PCM"),
    ],
)
def test_a_mistake_is_named(spec, cause):
    write_wav("a.wav")
    sound = Path("a.wav").read_bytes()
    Path("raw").write_bytes(bytes(99))
    Path("cut").write_bytes(sound[:30])
    Path("compressed").write_bytes(sound[:20] + b"\x55\0" + sound[22:])
    with pytest.raises(LociqError, match=cause):
        list(open_input(spec).blocks())


def test_iio_buffer(reading, monkeypatch):
    monkeypatch.setattr(iio, "DEVICES", Path("sys"))
    monkeypatch.setattr(iio_buffer, "NODES", Path())
    folder = Path("sys/iio:device0")
    files = {"name": "adxl", "in_accel_scale": 0.5, "in_temp_offset": -1, "sampling_frequency": 100}
    files |= {"buffer/enable": 0, "buffer/length": 2, "trigger/current_trigger": ""}
    types = {"accel_x": "le:s12/16>>4", "temp": "be:u20/32>>0", "accel_y": "be:s10/16>>2"}
    for index, (name, kind) in enumerate((types | {"timestamp": "le:s64/64>>0"}).items()):
        element = f"scan_elements/in_{name}"
        files |= {f"{element}_en": 1, f"{element}_index": index, f"{element}_type": kind}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    os.mkfifo("iio:device0")
    kernel = os.open("iio:device0", os.O_RDWR)

    reader = reading("iio-buffer:adxl?rate=3200&trigger=adxl-dev0")
    eventually(lambda: (folder / "buffer/enable").read_text() == "1")
    for name, text in [("sampling_frequency", "3200"), ("scan_elements/in_timestamp_en", "0")]:
        assert (folder / name).read_text() == text
    # Every spare bit and byte is set, and must not show.
    scan = struct.pack("<hH", -6 << 4 | 15, 0xFFFF) + struct.pack(
        ">IHH", 0xFFF80001, 0xF000 | 300 << 2, 0xFFFF
    )
    os.write(kernel, scan * 2)
    assert [reader.next(), reader.next()] == [{"accel_x": -3, "temp": 0x80000, "accel_y": 150}] * 2
    reader.close()
    assert (folder / "buffer/enable").read_text() == "0"
    trigger = Path("sys/trigger0")
    trigger.mkdir()
    for name, text in (("name", "timer\n"), ("sampling_frequency", "100\n")):
        (trigger / name).write_text(text)
    timed = reading("iio-buffer:adxl?rate=50&trigger=timer")
    eventually(lambda: (trigger / "sampling_frequency").read_text() == "50")
    assert (folder / "sampling_frequency").read_text() == "3200"
    timed.close()
    wrong = reading("iio-buffer:adxl?channels=accel_z")
    assert "accel_x, accel_y" in eventually(lambda: wrong.input.fault)
    os.close(kernel)
