"""Whether a live central is doing its job."""

from typing import NamedTuple

STALLED_S = 30.0
FILE_RESTORED = "The database's file was deleted. The central has written it again, whole."


class Health(NamedTuple):
    standby: bool = False
    """Waiting for another central's shares, and not connected to the broker on purpose."""
    connected: bool = False
    broker_fault: str = ""
    store_fault: str = ""
    unsaved_rows: int = 0
    dropped_rows: int = 0
    """Rows of history that were lost since the start, while the store could not take them."""
    behind_s: float = 0.0
    """How long frames wait in the broker before the central gets to them."""
    surcharge_steps: int = 0
    file_restored: bool = False
    """The database's file was deleted in the last few minutes."""
    clock_behind_s: float = 0.0
    stalled_s: float = 0.0
    """The time since the central's loop last turned."""

    @property
    def problems(self) -> list[str]:
        found = []
        if self.stalled_s > STALLED_S:
            found.append(f"The central has been stuck for {self.stalled_s:.0f} s.")
        if not (self.connected or self.standby):
            cause = f" ({self.broker_fault})" if self.broker_fault else ""
            found.append(f"The broker is not connected{cause}, so states may be out of date.")
        if self.store_fault:
            found.append(
                f"History is not being saved: {self.store_fault}. {self.unsaved_rows:,} rows "
                f"wait in memory, and {self.dropped_rows:,} have been dropped."
            )
        if self.file_restored:
            found.append(FILE_RESTORED)
        if self.clock_behind_s:
            found.append(
                f"This machine's clock has gone back by {self.clock_behind_s / 86400:.0f} days, "
                "and the central keeps its own time. If the clock is right, restart the central."
            )
        if self.surcharge_steps:
            found.append(
                "Frames came faster than the central can take them, so devices have been asked to "
                "wait before they tell of a change."
            )
        return found
