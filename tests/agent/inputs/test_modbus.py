"""Modbus TCP and RTU against pymodbus's server, whose own encoder fills the registers."""

import asyncio
import math
import os
import select
import socket
import struct
import threading
import tty
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest
from pymodbus.client import ModbusTcpClient
from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from lociq.agent.inputs.registers import Register, requests_for
from lociq.agent.inputs.spec import open_input
from lociq.common.errors import LociqError
from tests.support.processes import eventually
from tests.support.readings import each_reading

MAP = """
version = 1

[registers]
temp = { address = 0, type = "int16", scale = 0.1 }
flow = { address = 1, type = "float32" }
hours = { address = 3, type = "uint32", word_order = "little" }
alarm = { address = 5, bit = 3 }
spare = { address = 6, missing = 1234 }
level = { address = 100, table = "input", type = "float64", offset = -1 }
running = { address = 2, table = "coil" }
door = { address = 1, table = "discrete" }
"""
VALUES = {
    "temp": -5.5,
    "flow": 12.25,
    "hours": 70000,
    "alarm": 1,
    "level": 1.5,
    "running": 1,
    "door": 1,
}


def pump(unit=7):
    hours = ModbusTcpClient.convert_to_registers(70000, ModbusTcpClient.DATATYPE.UINT32, "little")
    holding = [
        SimData(0, values=-55, datatype=DataType.INT16),
        SimData(1, values=12.25, datatype=DataType.FLOAT32),
        SimData(3, values=[*hours, 0b1000, 1234], datatype=DataType.REGISTERS),
    ]
    coils = [SimData(0, values=[False, False, True], datatype=DataType.BITS)]
    discrete = [SimData(0, values=[False, True], datatype=DataType.BITS)]
    return SimDevice(
        unit, (coils, discrete, holding, [SimData(100, values=2.5, datatype=DataType.FLOAT64)])
    )


@pytest.fixture
def serve():
    """Start a server on a thread, and return the function that stops it."""
    Path("pump.toml").write_text(MAP)
    loop, servers = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def wait(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(60)

    async def listen(kind, options):
        servers.append(kind([pump(), pump(8)], **options))
        await servers[-1].serve_forever(background=True)

    def start(kind, **options):
        wait(listen(kind, options))
        return lambda: wait(servers.pop().shutdown())

    yield start
    for server in servers:
        wait(server.shutdown())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()


def tcp(address, options="unit=7&timeout=30s"):
    return f"modbus://127.0.0.1:{address[1]}?map=pump.toml&every=20ms&{options}"


def test_tcp_may_come_late_go_away_and_return(reading, serve, address):
    reader = reading(tcp(address))
    for _ in range(2):
        eventually(lambda: "cannot connect" in (reader.input.fault or ""))
        while not reader.readings.empty():
            reader.next()
        stop = serve(ModbusTcpServer, address=address)
        assert reader.next() == VALUES
        stop()
    assert reader.input.files == (Path("pump.toml"),)


def test_an_exception_reply_costs_only_its_own_register(reading, serve, address, caplog):
    serve(ModbusTcpServer, address=address)
    Path("pump.toml").write_text(MAP + 'beyond = { address = 7, type = "uint64" }\n')
    reader = reading(tcp(address))
    assert [reader.next(), reader.next()] == [VALUES] * 2
    assert "'beyond': the device has no such address" in caplog.text


def test_a_device_that_does_not_answer_times_out(reading, serve, address):
    answering = threading.Event()
    serve(
        ModbusTcpServer,
        address=address,
        trace_packet=lambda sending, data: data if answering.is_set() or not sending else b"",
    )
    reader = reading(tcp(address, "unit=7&timeout=300ms"))
    eventually(lambda: "no answer from unit 7" in (reader.input.fault or ""))
    assert reader.readings.empty()
    answering.set()
    assert reader.next() == VALUES


@pytest.mark.parametrize("code", [3, 4])
def test_a_request_is_split_whatever_the_exception_for_a_wrong_address(
    reading, serve, address, code
):
    def recode(sending, data):
        return data[:-1] + bytes([code]) if sending and data[7] & 0x80 else data

    serve(ModbusTcpServer, address=address, trace_packet=recode)
    Path("pump.toml").write_text(MAP + 'beyond = { address = 7, type = "uint64" }\n')
    assert reading(tcp(address)).next() == VALUES


def test_a_silent_unit_does_not_disturb_the_others_on_its_bus(reading, serve, address):
    silent = {9}
    serve(
        ModbusTcpServer,
        address=address,
        trace_packet=lambda sending, data: b"" if sending and data[6] in silent else data,
    )
    units = "[units]\nghost = 9\npress = 7\n[units.fan]\nunit = 8\nregisters.rpm.address = 6\n"
    Path("pump.toml").write_text(MAP + units)
    with closing(open_input(tcp(address, "timeout=500ms"))) as bus:
        blocks, heard = bus.blocks(), {}
        for block in islice(filter(len, blocks), 4):
            heard[block.source] = next(each_reading([block]), None)
        assert bus.is_site and (heard["press"], heard["fan"]) == (VALUES, {"rpm": 1234})
        silent.add(7)
        lost = next(block for block in blocks if block.source == "press" and not len(block))
        assert (lost.available, lost.problem[:21]) == (False, "no answer from unit 7")
        silent.remove(7)
        assert next(block for block in blocks if block.source == "press").available


def test_missing_matches_a_float32():
    words = struct.unpack(">2H", struct.pack(">f", -999.9))
    assert Register("x", 0, type="float32", missing=-999.9).value(words) == math.inf


@pytest.fixture
def cable():
    """The names of two serial ports that are wired to each other."""
    pairs, (stop, stopper) = [os.openpty(), os.openpty()], os.pipe()
    (one, _), (other, _) = pairs
    for _, port in pairs:
        tty.setraw(port)

    def carry():
        while stop not in (ready := select.select([one, other, stop], [], [])[0]):
            for end in ready:
                os.write(one + other - end, os.read(end, 4096))

    thread = threading.Thread(target=carry, daemon=True)
    thread.start()
    yield [os.ttyname(port) for _, port in pairs]
    os.write(stopper, b".")
    thread.join()
    for descriptor in (*pairs[0], *pairs[1], stop, stopper):
        os.close(descriptor)


def test_rtu(cable, serve, reading):
    serve(ModbusSerialServer, port=cable[0], baudrate=115200)
    reader = reading(f"modbus-rtu:{cable[1]}?map=pump.toml&unit=7&baud=115200&timeout=30s")
    assert reader.next() == VALUES


def test_an_absent_port_is_a_fault(serve, reading):
    reader = reading("modbus-rtu:absent?map=pump.toml&parity=even")
    assert "cannot connect" in eventually(lambda: reader.input.fault)


def test_neighbours_share_a_request_of_at_most_125_registers():
    registers = [Register(str(at), at, type="float32") for at in (*range(0, 140, 2), 200)]
    assert [len(request) for request in requests_for(registers)] == [62, 8, 1]


def test_bytes_may_be_swapped_within_each_word():
    assert Register("x", 0, type="uint32", byte_order="little").value([0x0100, 0x0302]) == 0x010203


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("flow = 3", "needs \\[registers\\]"),
        ("units = [1, 300]\n[registers]\nx = { address = 1 }", "from 0 to 255"),
        ("[registers", "no register map"),
        ("version = 2\n[registers]", "newer lociq"),
        ("order = 'big'\n[registers]\nx = { address = 1 }", "'order' is not one of"),
        ("[registers]\nx = { adress = 1 }", "needs an address"),
        ("[registers]\nx = { address = 400001 }", "from 0 to 65535"),
        ("[registers]\nx = { address = '1' }", "plain number"),
        ("[registers]\nx = { address = 1, type = 'real' }", "one of int16"),
        ("[registers]\nx = { address = 1, bit = 16 }", "no bit 16"),
    ],
)
def test_a_mistake_in_the_map_is_named(text, cause):
    Path("m.toml").write_text(text)
    with pytest.raises(LociqError, match=cause):
        open_input("modbus://127.0.0.1?map=m.toml")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("modbus://127.0.0.1", "map=FILE"),
        ("modbus:127.0.0.1?map=m", "like modbus://"),
        ("modbus://127.0.0.1?map=m&unit=300", "0 to 255"),
        ("modbus-rtu:x?map=m&parity=mark", "none, even or odd"),
    ],
)
def test_a_mistake_in_the_input_is_named(spec, cause):
    with pytest.raises(LociqError, match=cause):
        open_input(spec)
