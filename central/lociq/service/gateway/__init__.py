"""The gateway: CoAP towards devices, and the same topics as theirs would be towards the broker."""
