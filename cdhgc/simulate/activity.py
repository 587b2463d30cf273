"""Simulated resting activity with a known functional connectome, and the BOLD run that shows it."""

import numpy as np
from scipy import fft

from cdhgc.dataset.atlas import load_atlas
from cdhgc.imaging.volume import Volume
from cdhgc.simulate import scanner
from cdhgc.simulate.head import Head, load_colin, synthesize_template_contrast

# Each region joins the first network that has the start of its name.
NETWORKS = {
    "default": (
        *("Frontal_Sup_Medial", "Frontal_Med_Orb", "Cingulum_Ant", "Cingulum_Post", "Precuneus"),
        *("Angular", "Hippocampus", "ParaHippocampal", "Temporal_Mid", "Rectus"),
    ),
    "visual": ("Calcarine", "Cuneus", "Lingual", "Occipital", "Fusiform"),
    "motor": ("Precentral", "Postcentral", "Supp_Motor", "Paracentral", "Rolandic", "Heschl"),
    "control": ("Frontal", "Parietal", "SupraMarginal"),
    "other": ("",),
}
CONTRAST = np.array([1300, 1000, 780], np.float32)  # CSF, grey matter, white matter
ACTIVITY = 0.015
NOISE = 12


def simulate_activity(
    rng: np.random.Generator, frames: int, tr: float, *, patient: bool
) -> np.ndarray:
    """Frames x regions, z-scored. In patients the default network's coupling is much weaker."""
    names = load_atlas("aal90").names
    starts = list(NETWORKS.values())
    network = np.array([[name.startswith(x) for x in starts].index(True) for name in names])
    hertz = np.arange(frames) / (2 * frames * tr)
    band = (hertz >= 0.01) & (hertz <= 0.1)
    shared, homotopic, own = (
        fft.idct(rng.normal(size=(count, frames)) * band)
        for count in (len(starts), len(names) // 2, len(names))
    )
    coupling = rng.uniform(1.3, 1.8, len(names)) * np.where(patient & (network == 0), 0.25, 1)
    activity = coupling[:, None] * shared[network] + 0.7 * np.repeat(homotopic, 2, axis=0) + own
    return (activity / activity.std(axis=1, keepdims=True)).T


def simulate_bold(
    head: Head,
    activity: np.ndarray,
    poses: np.ndarray,
    rng: np.random.Generator,
    grid: Volume,
) -> Volume:
    """Regions follow `activity`, over a drift and a pulse that the whole head shares."""
    # The head is finer than the voxels, so motion brings artefacts that no resampling can undo.
    fine = scanner.make_centred_grid(scanner.EPI_BOX_MM, 2)
    resting = head.warp_image(synthesize_template_contrast(CONTRAST), fine).smoothed(
        0.3 * grid.spacing
    )
    labels = head.warp_image(load_colin().labels, grid, order=0).data
    shading = scanner.simulate_bias_field(grid, rng)
    everywhere = 1 + np.linspace(0, 0.01, len(poses)) + rng.normal(0, 0.003, len(poses))
    data = np.empty((*grid.shape, len(poses)), np.int16, order="F")
    for frame, pose in enumerate(poses):
        gain = (everywhere[frame] + ACTIVITY * np.append(0, activity[frame])).astype(np.float32)
        recorded = resting.onto(grid, np.linalg.inv(pose)).data * gain[labels]
        data[..., frame] = scanner.add_noise(recorded * shading, NOISE, rng)
    return grid.like(data)
