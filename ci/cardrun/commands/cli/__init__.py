"""What the doors share: options, their help, and the exit code."""
