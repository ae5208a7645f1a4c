"""Containers of machine code, one module each."""
