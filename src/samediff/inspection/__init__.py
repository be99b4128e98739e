"""Profiling, debugging and drawing graphs."""

from samediff.inspection.debugging import detect_nan
from samediff.inspection.findings import NanError, NanFinding, ValueRange
from samediff.inspection.profiler import OpTime, OpTypeTime, Profile, profiling

__all__ = [
    "NanError",
    "NanFinding",
    "OpTime",
    "OpTypeTime",
    "Profile",
    "ValueRange",
    "detect_nan",
    "profiling",
]
