"""Vendors' tools and libraries, each run in a process of its own."""
