"""A pump, meter or PLC, polled over Modbus TCP or RTU. It is only ever read."""

import logging
import math
import termios
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ConnectionException, ModbusException

from lociq.agent.inputs.base import Reopening
from lociq.agent.inputs.block import Block
from lociq.agent.inputs.registers import Register, requests_for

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


class ModbusInput(Reopening):
    def __init__(
        self,
        name: str,
        client: Callable[[], ModbusClient],
        unit: int,
        registers: Sequence[Register],
        period_s: float,
    ) -> None:
        super().__init__(name)
        self._client, self._unit = client, unit
        self._registers, self._period_s = registers, period_s
        # It would log every failed poll, where this class reports a fault once.
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)

    def _attempt(self) -> Iterator[Block]:
        """A time-out ends the attempt, so that a late answer cannot pass for the next one."""
        client, requests = self._client(), requests_for(self._registers)
        try:
            if not client.connect():
                raise OSError("cannot connect (check the address or the port, and the cable)")
            for _ in self._ticks(self._period_s):
                values = {register.name: math.nan for register in self._registers}
                requests = [
                    kept for asked in requests for kept in self._poll(client, asked, values)
                ]
                yield Block.of(values)
        except (ConnectionException, termios.error):
            raise OSError("the connection was lost") from None
        except ModbusException:
            raise OSError(f"no answer from unit {self._unit} (check ?unit= and ?baud=)") from None
        finally:
            client.close()

    def _poll(
        self, client: ModbusClient, registers: list[Register], values: dict[str, float]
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
        reply = read(first, count=count, device_id=self._unit)
        code = getattr(reply, "exception_code", 0)
        words = () if code else reply.registers if table in ("holding", "input") else reply.bits
        if len(words) >= count:
            for register in registers:
                own = words[register.address - first : register.end - first]
                values[register.name] = register.value(own)
        elif code in _MAY_BE_ONE_ADDRESS and len(registers) > 1:
            # One wrong address must not cost its neighbours their values.
            return [kept for one in registers for kept in self._poll(client, [one], values)]
        else:
            reason = _EXCEPTIONS.get(code, f"exception {code}" if code else "a short answer")
            self.reject(", ".join(register.name for register in registers), reason)
        return [registers]
