"""The command line: parse a request, call an operation, show its result."""
