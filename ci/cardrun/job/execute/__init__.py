"""Starting a job's batches on its cards, and following them."""
