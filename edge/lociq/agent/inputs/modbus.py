"""Pumps, meters or PLCs, polled over Modbus TCP or RTU. They are only ever read."""

import logging
import math
import termios
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ConnectionException, ModbusException

from lociq.agent.inputs.base import Input, Retries
from lociq.agent.inputs.block import Block
from lociq.agent.inputs.registers import Register, Unit, requests_for

ModbusClient = ModbusTcpClient | ModbusSerialClient

_MAY_BE_ONE_ADDRESS = (2, 3, 4)
"""The standard's exception for a wrong address is 2, but many devices answer 3 or 4."""
_EXCEPTIONS = {
    1: "the device has no such table",
    2: "the device has no such address (they count from 0: 40001 is holding 0)",
    3: "the device refuses the request",
    4: "the device has failed",
    6: "the device is busy",
    10: "the gateway has no path to the device",
    11: "the device does not answer its gateway (check ?unit=)",
}


def modbus_client(timeout_s: float, **connection: Any) -> ModbusClient:
    """TCP if `connection` has a host. A poll is not retried, as the next one is due soon."""
    kind = ModbusTcpClient if "host" in connection else ModbusSerialClient
    return kind(timeout=timeout_s, retries=0, **connection)


@dataclass
class _PolledUnit:
    unit: Unit
    requests: list[list[Register]]
    retries: Retries
    due_s: float = 0.0
    """A silent unit is asked ever less often, as the others wait while it times out."""


class ModbusInput(Input):
    def __init__(
        self, name: str, client: Callable[[], ModbusClient], units: Sequence[Unit], period_s: float
    ) -> None:
        super().__init__(name)
        self._client, self._period_s = client, period_s
        self._units = [
            _PolledUnit(unit, requests_for(unit.registers), Retries(f"{name}, {unit.name}"))
            for unit in units
        ]
        # It would log every failed poll, where this class reports a fault once.
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)

    @property
    def is_site(self) -> bool:
        return bool(self._units[0].unit.name) or super().is_site

    def _read(self) -> Iterator[Block]:
        with closing(self._client()) as client:
            for _ in self._ticks(self._period_s):
                for polled in self._units:
                    if polled.due_s <= time.monotonic() and not self.closed:
                        yield from self._poll_unit(client, polled)

    def _poll_unit(self, client: ModbusClient, polled: _PolledUnit) -> Iterator[Block]:
        unit, retries = polled.unit, polled.retries
        source = (
            unit.name or self.options.source_name or (str(unit.address) if self.is_site else "")
        )
        values = {register.name: math.nan for register in unit.registers}
        try:
            if not client.connect():
                raise OSError("cannot connect (check the address or the port, and the cable)")
            polled.requests = [
                kept
                for asked in polled.requests
                for kept in self._poll(client, unit, asked, values)
            ]
        except (ConnectionException, termios.error):
            raise OSError("the connection was lost") from None
        except ModbusException:
            client.close()  # so that a late answer cannot pass for the next one
            fault = f"no answer from unit {unit.address} (check ?unit= and ?baud=)"
            if len(self._units) == 1:
                raise OSError(fault) from None
            retries.failed(fault)
            polled.due_s = time.monotonic() + retries.pause_s
            yield from [Block.of_availability(source, fault)] if retries.is_lasting else []
        else:
            retries.succeeded()
            yield replace(Block.of(values), source=source)

    def _poll(
        self, client: ModbusClient, unit: Unit, registers: list[Register], values: dict[str, float]
    ) -> list[list[Register]]:
        """Fill in `values`. Return the requests to use for these registers from now on."""
        first, table = registers[0].address, registers[0].table
        count = max(register.end for register in registers) - first
        read = {
            "holding": client.read_holding_registers,
            "input": client.read_input_registers,
            "coil": client.read_coils,
            "discrete": client.read_discrete_inputs,
        }[table]
        reply = read(first, count=count, device_id=unit.address)
        code = getattr(reply, "exception_code", 0)
        words = () if code else reply.registers if table in ("holding", "input") else reply.bits
        if len(words) >= count:
            for register in registers:
                own = words[register.address - first : register.end - first]
                values[register.name] = register.value(own)
        elif code in _MAY_BE_ONE_ADDRESS and len(registers) > 1:
            # One wrong address must not cost its neighbours their values. If all of them fail,
            # the fault is the device's, and may pass.
            singly = [kept for one in registers for kept in self._poll(client, unit, [one], values)]
            return [registers] if all(math.isnan(values[r.name]) for r in registers) else singly
        elif code in (10, 11) and len(self._units) > 1:
            raise ModbusException(_EXCEPTIONS[code])
        else:
            reason = _EXCEPTIONS.get(code, f"exception {code}" if code else "a short answer")
            self.reject(", ".join(register.name for register in registers), reason)
        return [registers]
