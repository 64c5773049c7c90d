"""A portfolio's value at risk and expected shortfall, from any source of paths."""
