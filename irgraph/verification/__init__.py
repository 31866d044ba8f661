"""Checking an artifact against its source, and finding where the two part."""

from irgraph.verification.checking import verify
from irgraph.verification.report import Report

__all__ = ["Report", "verify"]
