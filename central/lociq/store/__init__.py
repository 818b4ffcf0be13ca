"""The SQL behind the store: its schema, and how a central reads, writes and locks it."""
