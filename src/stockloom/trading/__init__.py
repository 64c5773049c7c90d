"""The top-k strategy: costs, the day-by-day exchange, backtests and orders."""
