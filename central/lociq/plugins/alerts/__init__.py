"""Alert rules, and what they make of the fleet's events. Nothing here does I/O."""
