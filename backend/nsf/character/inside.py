"""The colours of what no photo shows whole: the eyeballs, the teeth and the inside of the mouth. They are sRGB."""

from collections.abc import Callable

import numpy as np

from nsf.body.face import Material
from nsf.body.skeleton import CHARACTER, FACE_JOINTS
from nsf.character.character import Character

IRIS, PUPIL = 0.43, 0.15  # Radians from the line of sight: 12 and 4 mm across, on the template's eyeball.
BROWN, WHITE = (88.0, 58.0, 40.0), (232.0, 214.0, 204.0)
ENAMEL, GUM, TONGUE, THROAT = (232.0, 224.0, 205.0), (176.0, 92.0, 96.0), (178.0, 92.0, 98.0), (52.0, 16.0, 20.0)
TOOTH_EDGES = (0.0, 0.0085, 0.015, 0.0225, 0.0295, 0.0365, 0.0465, 0.056, 0.07)  # Metres along the upper arch.
LOWER_TEETH, CROWN = 0.72, 0.0105  # The lower front teeth's width for the upper ones', and their height in metres.


def eye_angles(points: np.ndarray, character: Character) -> tuple[np.ndarray, np.ndarray]:
    """For `points` (N, 3) on the eyeballs, the angles (N,) from the line of sight, and round it from the left."""
    left, right = character.mesh.joints[[CHARACTER[name] for name in FACE_JOINTS[1:]]].numpy()
    x, y, z = (points - np.where(points[:, :1] > (left[0] + right[0]) / 2, left, right)).T
    return np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)


def eye_colors(polar: np.ndarray, around: np.ndarray, iris: np.ndarray, white: np.ndarray) -> np.ndarray:
    """(N, 3) at these `eye_angles`, for the mean colours (3,) of the `iris` and the `white`."""
    fibres = sum(np.sin(count * around + count**2) for count in (17, 29, 43, 61)) / 4
    shade = (1.0 + 0.25 * fibres) * (1 - 0.55 * _step(polar, 0.9 * IRIS, 0.12 * IRIS))
    colors = iris * shade[:, None] * _step(polar, PUPIL, 0.03)[:, None]
    # The white turns pink towards the corners.
    outside = white * (1 - _step(polar, 1.1, 0.5)[:, None] * np.array([0.1, 0.3, 0.3]))
    under_lashes = 1 - 0.45 * _step(polar * np.sin(around), 0.2, 0.2)
    return (colors + (outside - colors) * _step(polar, IRIS, 0.035)[:, None]) * under_lashes[:, None]


def mouth_colors(points: np.ndarray, faces: np.ndarray, character: Character) -> np.ndarray:
    """(N, 3) at `points` (N, 3) on the `faces` (N,) of the template's teeth, tongue or mouth."""
    mesh, teeth = character.mesh, character.made_of(Material.TEETH)
    with_jaw = mesh.weights[:, CHARACTER["jaw"]] > 0.5
    upper, lower = (mesh.vertices[teeth & side].numpy() for side in (~with_jaw, with_jaw))
    x, y, z = points.T
    is_lower, behind = with_jaw[mesh.faces[faces, 0]].numpy(), upper[:, 2].max() - z
    depth = _step(behind, 0.035, 0.035)[:, None]

    front = np.where(is_lower, lower[:, 2].max(), upper[:, 2].max())
    along = np.hypot(x, 0.85 * (front - z)) / np.where(is_lower, LOWER_TEETH, 1)
    across = 2 * np.abs(np.interp(along, TOOTH_EDGES, np.arange(len(TOOTH_EDGES))) % 1 - 0.5)
    upper_edge, lower_edge = _biting_edge(upper, z, np.min), _biting_edge(lower, z, np.max)
    height = np.where(is_lower, lower_edge - y, y - upper_edge)
    gum = _step(height, CROWN * (1 - 0.3 * across**3), 0.0006)[:, None]
    tooth = np.array(ENAMEL) * (1 - 0.55 * across**12)[:, None]
    colors = np.where(
        (character.materials[faces] == Material.TEETH).numpy()[:, None], tooth + (GUM - tooth) * gum, TONGUE
    )
    return colors + (THROAT - colors) * depth


def _biting_edge(row: np.ndarray, z: np.ndarray, extreme: Callable) -> np.ndarray:
    """The height (N,) of a row of teeth's edge at the depths `z`, from its front and its back."""
    ends = [row[np.abs(row[:, 2] - end) < 0.012] for end in (row[:, 2].min(), row[:, 2].max())]
    return np.interp(z, [end[:, 2].mean() for end in ends], [extreme(end[:, 1]) for end in ends])


def _step(values: np.ndarray, middle: float | np.ndarray, reach: float) -> np.ndarray:
    """Smoothly from 0 to 1, within `reach` of the `middle`."""
    part = np.clip((values - middle) / (2 * reach) + 0.5, 0, 1)
    return part * part * (3 - 2 * part)
