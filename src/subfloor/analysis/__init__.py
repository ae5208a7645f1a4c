"""Control flow, loops, stack and data flow, written once for every instruction set."""
