"""Coverage data: reading inputs, merging, mapping paths, which files count, and the gates."""
