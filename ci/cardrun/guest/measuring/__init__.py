"""Measuring coverage in each process of a job."""
