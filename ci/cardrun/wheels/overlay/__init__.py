"""Laying edited files over an earlier build's wheel."""
