"""Labels: taking them, and finding the readings that they cover."""
