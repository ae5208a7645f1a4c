"""Calling one function in a child process, and checking what it did."""
