"""The fleet's database, in SQLite or PostgreSQL: how centrals write it and how others read it."""
