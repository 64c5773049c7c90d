"""The commands that end in a report, as functions."""
