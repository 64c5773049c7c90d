"""The default generator: a transformer whose trunk runs once a day, and whose head writes the day's digits."""
