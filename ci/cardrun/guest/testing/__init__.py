"""What cardrun adds to a test process."""
