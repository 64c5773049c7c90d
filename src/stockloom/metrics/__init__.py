"""Measures of scores, returns and paths, with their intervals."""
