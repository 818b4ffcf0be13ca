"""A device's link on the virtual clock: what it delivers, when it notices a loss, and its bill."""
