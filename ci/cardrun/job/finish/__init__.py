"""Judging a job, and publishing its results."""
