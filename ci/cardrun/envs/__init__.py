"""Where commands run: interpreters, virtual environments and images."""
