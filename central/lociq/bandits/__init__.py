"""Learning online which expert to trust where, and which labels are worth asking for."""
