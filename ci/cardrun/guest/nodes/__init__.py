"""The fixture `nodes`, and what does its work on each node."""
