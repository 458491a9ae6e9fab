"""Checks that generated queries get the right rows, by judges that do not share our faults."""
