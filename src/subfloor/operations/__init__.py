"""Each thing that a user can ask, defined once: a typed request and a typed result."""
