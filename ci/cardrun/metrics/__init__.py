"""The gate on the numbers that tests report, which knows their noise."""
