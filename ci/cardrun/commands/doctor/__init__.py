"""Checking that a machine can run the jobs."""
