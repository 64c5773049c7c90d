"""From any source to one sorted table of daily bars, with a record of all that was repaired or left out."""
