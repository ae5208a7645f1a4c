"""The live page: a server on loopback, and the files that a browser loads from it."""
