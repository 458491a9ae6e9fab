"""Draws tables, cubes and statements from a seed.

A statement has exactly one right answer: every LIMIT and every window that depends on order has a total
order, only floats that add up exactly are summed, and nothing can tell 0 from -0.
"""
