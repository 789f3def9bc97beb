"""Running in a container image."""
