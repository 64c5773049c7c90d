"""A batch of windows in, a batch out: edits, noise, the generative rivals and your own."""
