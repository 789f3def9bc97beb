"""What cardrun keeps on a machine: the state folder and the caches."""
