"""Running the project's commands, on the host or in a container, and owning their processes."""
