"""Rules that the guest and the host both apply."""
