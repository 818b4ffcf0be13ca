"""The links between a device and the central: what each does, and what it costs."""
