"""Reaches a server, or starts a private one, and moves blobs to and from it."""
