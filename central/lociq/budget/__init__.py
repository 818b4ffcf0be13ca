"""The only owner of bytes: what has been spent, and what may be."""
