"""Pale views of the Colin27 brain, on which regions are drawn at their MNI coordinates."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cdhgc import BUNDLE

# Generous bounds of a brain in MNI millimetres. Voxel indices, say, fall outside them.
_LOWEST, _HIGHEST = (-85, -120, -80), (85, 85, 95)


@dataclass(frozen=True)
class View:
    """Each axis is (0, 1 or 2 for x, y or z; +1 or -1). `side` is the hemisphere shown, or 0."""

    title: str
    right: tuple[int, int]
    up: tuple[int, int]
    away: tuple[int, int]
    side: int

    @property
    def path(self) -> Path:
        """The picture, which draw_views.py beside it drew."""
        return BUNDLE / "atlases" / "colin27" / f"{self.title.split()[-1].lower()}.png"

    def project(self, points: np.ndarray) -> np.ndarray:
        """Millimetres rightwards and upwards on the page."""
        return np.stack([sign * points[..., axis] for axis, sign in (self.right, self.up)], axis=-1)

    def is_visible(self, points: np.ndarray) -> np.ndarray:
        return self.side * points[..., 0] >= 0

    def lay_out(self, points: np.ndarray, gap: float, fixed: int = 0) -> np.ndarray:
        """Project, then nudge marks until none hides another. The first `fixed` stay put."""
        positions = self.project(points)
        turn = 2.4 * np.arange(len(positions))  # so that marks in one place part in different ways
        moved = positions + 1e-3 * np.column_stack([np.cos(turn), np.sin(turn)])
        for _ in range(100):
            offsets = moved[:, None] - moved
            distances = np.linalg.norm(offsets, axis=2, keepdims=True)
            pushes = offsets / np.maximum(distances, 1e-9) * np.maximum(gap - distances, 0)
            moved[fixed:] += 0.4 * pushes.sum(axis=1)[fixed:]
            if not self.side:  # No mark may cross into the other hemisphere.
                moved[:, 0] = np.copysign(moved[:, 0], positions[:, 0])
            if np.abs(pushes).max(initial=0) < 0.01:
                break
        return moved


LEFT = View("Left", (1, -1), (2, 1), (0, 1), -1)
TOP = View("From above", (0, 1), (1, 1), (2, -1), 0)
RIGHT = View("Right", (1, 1), (2, 1), (0, -1), 1)
VIEWS = LEFT, TOP, RIGHT


def get_coordinates(regions: pd.DataFrame) -> np.ndarray | None:
    """The rows' x, y and z, if all are known and lie where MNI coordinates would."""
    points = regions.reindex(columns=["x", "y", "z"]).to_numpy(dtype=float)
    return points if len(points) and np.all((points >= _LOWEST) & (points <= _HIGHEST)) else None


@cache
def render_backdrop(view: View) -> tuple[Image.Image, tuple[float, float, float, float]]:
    """The shaded surface on white, and its left, right, bottom and top in millimetres."""
    with Image.open(view.path) as picture:
        left, right, bottom, top = json.loads(picture.info["extent"])
        return picture.copy(), (left, right, bottom, top)
