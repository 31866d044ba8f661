"""Branches, loops and lists."""
