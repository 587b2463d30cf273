"""Declare a setting once: its default, its range and its line in the manual."""

from dataclasses import field
from typing import cast


def declare_option[T](default: T, description: str, **limits: float) -> T:
    """A field of a frozen settings dataclass. `limits` are pydantic's: ge, gt, le and lt.

    The config schema, its validation and config/README.md are all derived from these fields.
    """
    metadata = {"description": description, **limits}
    if isinstance(default, dict):
        return cast(T, field(default_factory=default.copy, metadata=metadata))
    return field(default=default, metadata=metadata)
