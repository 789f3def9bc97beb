"""Finding tests and their markers without importing them."""
