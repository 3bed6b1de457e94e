"""Builds replies from what has been read. Nothing here talks to a tenant."""
