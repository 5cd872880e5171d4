"""What a photo cannot give a face that moves: whole eyeballs and teeth, and clean lids and lips where it hid them."""

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from nsf.body.face import ARKIT, Material
from nsf.character.character import Character
from nsf.character.inside import BROWN, IRIS, WHITE, eye_angles, eye_colors, mouth_colors
from nsf.character.landmarks import CHEEKS, INNER_LIPS, LEFT_EYE, OUTER_LIPS, RIGHT_EYE
from nsf.character.template import template
from nsf.geometry.pixels import Coverage

LUMA = np.array([0.3, 0.59, 0.11])
LASHES = 0.0011  # Metres from the lid's edge that they darken.
DULLEST_WHITE = 0.6  # Of `WHITE`. In a small photo the lashes dim it further, and in a dark room so does the light.


def retouched(colors: Tensor, texels: Coverage, seen: bool) -> Tensor:
    """The `colors` (N, 3) of `texels` on the template character's head, whose face may have been `seen` or not."""
    plain = template().character
    points, faces = texels.of_vertices(plain.mesh.vertices).numpy(), texels.face.numpy()
    materials, result = plain.materials.numpy()[faces], colors.numpy().astype(np.float32)
    eye, mouth, skin = materials == Material.EYE, materials > Material.EYE, materials == Material.SKIN
    polar, around = eye_angles(points[eye], plain)
    iris, white = _eye_palette(result[eye], polar, around) if seen else (np.array(BROWN), np.array(WHITE))
    result[eye] = eye_colors(polar, around, iris, white)
    result[mouth] = mouth_colors(points[mouth], faces[mouth], plain) * (0.3 + 0.7 * white @ LUMA / (WHITE @ LUMA))
    marks = plain.at_landmarks(plain.mesh.vertices).numpy()
    lids = texels.of_vertices(_unfolding(plain))[:, 0].numpy()
    result[skin] = _clean_skin(result[skin], points[skin], lids[skin], marks)
    socket = mouth & (points[:, 1] > marks[list(CHEEKS), 1].max())
    result[socket] = np.median(result[skin], 0) * (0.75, 0.5, 0.5)
    return torch.from_numpy(result)


def _eye_palette(colors: np.ndarray, polar: np.ndarray, around: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The iris's colour and the white's, from the band of the eyeballs that shows between the lids."""
    off_level = np.abs(polar * np.sin(around) + 0.05)

    def near(angle: float) -> np.ndarray:
        return colors[np.hypot(polar - angle, off_level).argsort()[: 1 + len(colors) // 40]]

    # Blur mixes the lids and the white into a small iris, which only ever lightens it.
    iris, bright = np.quantile(near(0.7 * IRIS), 0.15, axis=0), np.quantile(near(1.6 * IRIS) @ LUMA, 0.9)
    return iris, np.array(WHITE) * np.clip(1.2 * bright / (WHITE @ LUMA), DULLEST_WHITE, 1)


def _unfolding(character: Character) -> Tensor:
    """(V, 1), 0 to 1: how far each vertex goes with a blink. An open eye folds that skin away."""
    blinks = character.expressions[[ARKIT.index(f"eyeBlink{side}") for side in ("Left", "Right")]].sum(0)[:, 1:2]
    return (blinks / blinks.min() / 0.3 - 0.4).clamp(0, 1)


def _clean_skin(colors: np.ndarray, points: np.ndarray, lids: np.ndarray, marks: np.ndarray) -> np.ndarray:
    def median_at(places: np.ndarray) -> np.ndarray:
        few = slice(None, None, 1 + len(points) // 20_000)
        return np.median(colors[few][cKDTree(points[few]).query(places, 8)[1].ravel()], 0)

    def distances(loop: tuple[int, ...], chosen: np.ndarray) -> np.ndarray:
        """In the frontal view."""
        line = np.linspace(marks[list(loop), :2], np.roll(marks[list(loop), :2], -1, 0), 12).reshape(-1, 2)
        return cKDTree(line).query(points[chosen, :2])[0]

    on_lid, cheek = lids > 0, median_at(marks[list(CHEEKS)])
    edge = np.minimum(*(distances(eye, on_lid) for eye in (LEFT_EYE, RIGHT_EYE)))
    lid = cheek * (0.86, 0.8, 0.8) * np.interp(edge, (LASHES / 2, 2 * LASHES), (0.25, 1))[:, None]
    colors[on_lid] += (lid - colors[on_lid]) * lids[on_lid, None]

    inner, outer = marks[list(INNER_LIPS)], marks[list(OUTER_LIPS)]
    near = (np.abs(points - inner.mean(0)) < np.ptp(inner, axis=0) / 2 + (0, 0.008, 0.02)).all(1)
    lip, order = median_at((inner + 2 * outer) / 3), inner[:, 0].argsort()
    behind = np.interp(points[near, 0], inner[order, 0], inner[order, 2]) - points[near, 2]
    # Teeth in a smile brighten the lips' edges. The dark line between closed lips stays.
    brighter = ((colors[near] - lip) @ LUMA / 10).clip(0, 1) * np.interp(
        distances(INNER_LIPS, near), (0.002, 0.004), (1, 0)
    )
    colors[near] += (0.9 * lip - colors[near]) * np.maximum(
        brighter,
        np.interp(behind, (0.002, 0.004), (0, 1)) * np.interp(distances(INNER_LIPS, near), (0.002, 0.008), (1, 0)),
    )[:, None]
    return colors
