"""Which of the source's files each file of a wheel is."""
