"""The live central: its loop, what it publishes, and its web server."""
