"""C prototypes, and JSON values that fit them."""
