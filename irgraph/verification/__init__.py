"""Checking an artifact against its source."""
