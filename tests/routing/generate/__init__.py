"""Draws tables, cubes and queries from a seed.

Every query has one right answer. So floats are quarters, whose sums are exact in any order, a LIMIT follows
an ORDER BY that leaves no choice, and only GROUP BY and aggregates hold expressions that can fail.
"""
