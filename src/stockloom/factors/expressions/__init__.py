"""Factor formulas in Qlib's syntax: parsed into one graph, and computed for a few stocks at a time."""
