"""Reusing the passes of earlier runs."""
