"""The datagram link: CoAP, protected by OSCORE under keys that EDHOC agrees at each start."""
