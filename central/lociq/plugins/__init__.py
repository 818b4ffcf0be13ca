"""What the central can do beyond following states. Like it, a plug-in does no I/O."""
