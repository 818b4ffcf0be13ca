"""Alembic runs this, on the connection that `Database` has opened."""

from alembic import context

from lociq.store.schema import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
