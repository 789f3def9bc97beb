"""`cardrun init`: finding a project's tests and their needs, and writing its first settings."""
