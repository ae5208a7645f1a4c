"""The only layer that starts processes, keeps a cache, or asks what machine this is."""
