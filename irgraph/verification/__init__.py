"""Checking an artifact against its source, and finding where the two part."""

from irgraph.verification.checking import verify
from irgraph.verification.report import Report
from irgraph.verification.subject import Subject

__all__ = ["Report", "Subject", "verify"]
