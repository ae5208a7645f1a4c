"""DWARF 2 to 5: source lines, inline stacks and stack variables, read one compilation unit at a time."""
