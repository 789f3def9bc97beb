"""Turning what a process reports into results."""
