"""Giving each test to a job."""
