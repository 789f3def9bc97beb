"""Sharing a host's cards and ports between jobs."""
