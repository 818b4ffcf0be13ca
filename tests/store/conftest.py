from tests.support.postgres import place, postgres
from tests.support.recorder import recorder

__all__ = ["place", "postgres", "recorder"]
