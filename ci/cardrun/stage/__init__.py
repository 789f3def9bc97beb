"""What each session starts with: its context, its source, timed steps and uploads."""
