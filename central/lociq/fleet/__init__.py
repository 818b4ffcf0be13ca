"""The central's state machine, its devices and models, and the interface for plug-ins."""
