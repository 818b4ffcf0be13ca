"""What an operator decides about a central."""

from dataclasses import dataclass

from lociq.budget.settings import BudgetSettings
from lociq.protocol.topics import SHARES

DEFAULT_RETENTION_S = 90 * 86400.0


@dataclass(frozen=True)
class CentralSettings(BudgetSettings):
    retention_s: float = DEFAULT_RETENTION_S
    home_assistant: bool = False
    values: tuple[tuple[str, float], ...] = ()
    """The columns whose values are wanted, each with the step that is worth a message, or 0."""
    has_store: bool = False
    """Whether the driver says what has been stored. If not, a change counts as stored at once."""
    background_jobs: bool = False
    """Whether plug-ins' slow work is handed to the driver. If not, it is done at once."""

    @property
    def name(self) -> str:
        """Tells it from the centrals of other shares. A standby has the same."""
        whole = len(self.shares) == SHARES
        return "central" if whole else f"central-{self.shares[0]}-{self.shares[-1]}"

    @property
    def client_id(self) -> str:
        """No prefix and no device's id has a colon, so no device can throw it off the broker."""
        return f"{self.topics.prefix}:{self.name}"
