"""From devices with no model to named states, and from there to further ones."""
