"""Checks that routing changes no answer, and counts how often a cube gives it."""
