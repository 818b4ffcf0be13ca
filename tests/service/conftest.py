from tests.support.centrals import centrals, crowd
from tests.support.postgres import place, postgres

__all__ = ["centrals", "crowd", "place", "postgres"]
