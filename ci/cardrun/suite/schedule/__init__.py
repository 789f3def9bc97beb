"""Grouping a job's tests into batches, and giving them cards."""
