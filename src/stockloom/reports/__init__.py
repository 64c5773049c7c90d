"""Results as HTML pages, plots and printed tables."""
