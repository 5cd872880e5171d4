"""Where MediaPipe's face landmarks lie on the template. They are model-labelled, on painted renders of it."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from nsf.body.face import ARKIT, Material
from nsf.body.model import Body
from nsf.body.skeleton import CHARACTER, FACE_JOINTS
from nsf.capture.landmarks.networks import load_networks
from nsf.capture.landmarks.parts import estimate_face_near
from nsf.character.character import Character
from nsf.character.inside import BROWN, WHITE, eye_angles, eye_colors, mouth_colors
from nsf.character.landmarks import INNER_LIPS, LEFT_EYE, RIGHT_EYE
from nsf.geometry.mesh import vertex_normals
from nsf.geometry.nearest import closest_triangles
from nsf.geometry.pixels import Coverage, cover, sample_texture

SIDE, PIXEL = 900, 0.0004  # Of a render, in pixels and metres.
SKINS = (214, 168, 142), (168, 118, 88), (112, 76, 58)
AJAR = 0.16  # Of jawOpen, so that each lip's landmarks land on that lip.


def label_landmarks(character: Character, whole: Body, uv: Tensor, lips: Tensor) -> Character:
    """`lips` (H, W) is a mask for the `whole` template's `uv`."""
    first, skipped = len(whole.vertices) - len(character.mesh.vertices), len(whole.faces) - len(character.mesh.faces)
    vertices, eyes = whole.vertices.clone(), whole.joints[[CHARACTER[name] for name in FACE_JOINTS[1:]]].mean(0)
    vertices[first:][character.head] += AJAR * character.expressions[ARKIT.index("jawOpen")]
    x, y, z = ((vertices - eyes + torch.tensor([0, 0.025, 0])) / PIXEL).unbind(1)
    seen = cover(torch.stack([x + (SIDE - 1) / 2, (SIDE - 1) / 2 - y, 1e4 - z], 1), whole.faces, SIDE, SIDE)
    materials = torch.cat([character.materials.new_zeros(skipped), character.materials])[seen.face].numpy()
    shading = 0.35 + 0.65 * seen.of_vertices(vertex_normals(vertices, whole.faces)) @ torch.tensor([0, 0.4, 0.92])
    on_lips, found = sample_texture(lips[..., None], seen.of_corners(uv)).numpy() / 255, []
    box = (SIDE - 1) / 2 + np.array([[-0.07, -0.09], [0.07, 0.09]]) / PIXEL
    for skin in SKINS:
        colors = _painted(character, seen, seen.of_vertices(whole.vertices).numpy(), materials, skipped, on_lips, skin)
        picture = seen.image(torch.from_numpy(colors).float() * shading[:, None], 150).clamp(0, 255).byte().numpy()
        found.append(estimate_face_near(load_networks(), picture, box, np.array([0, -1]), PIXEL).points)
    pixels = np.mean(found, 0)
    mirrored = pixels * (-1, 1) + (SIDE - 1, 0)
    twins = cKDTree(mirrored).query(pixels)[1]
    pixels = np.where((twins[twins] == np.arange(len(twins)))[:, None], (pixels + mirrored[twins]) / 2, pixels)

    places, skin_pixels = np.column_stack(np.divmod(seen.pixels.numpy(), SIDE)[::-1]), materials == Material.SKIN
    opening, rules = _mask(seen, materials > Material.SKIN), [(list(range(len(pixels))), skin_pixels)]
    over, under = (np.roll(opening, step, 0).flat[seen.pixels.numpy()] > 0 for step in (-1, 1))
    for loop in (LEFT_EYE, RIGHT_EYE, INNER_LIPS):  # These lie on the very edge of the lids and the lips.
        half = len(loop) // 2
        rules += [(list(loop[: half + 1]), skin_pixels & over), (list(loop[half + 1 :]), skin_pixels & under)]
    nearest = np.empty(len(pixels), int)
    for some, allowed in rules:
        nearest[some] = np.flatnonzero(allowed)[cKDTree(places[allowed]).query(pixels[some])[1]]
    faces = character.mesh.faces[character.materials == Material.SKIN]
    face, barycentrics = closest_triangles(seen.of_vertices(vertices)[nearest], vertices[first:], faces, 24)
    return replace(character, landmark_corners=faces[face], landmark_barycentrics=barycentrics)


def _mask(seen: Coverage, chosen: np.ndarray) -> np.ndarray:
    return seen.image(torch.from_numpy(chosen[:, None]).float())[..., 0].byte().numpy()


def _painted(
    character: Character, seen: Coverage, points: np.ndarray, materials: np.ndarray, skipped: int, lips: np.ndarray,
    skin: tuple[int, int, int],
) -> np.ndarray:  # fmt: skip
    """The colours (N, 3) of a plain face with lips, lashes and brows."""
    eye, mouth = materials == Material.EYE, materials > Material.EYE
    x, y = np.abs(points[:, 0]), points[:, 1] - float(character.mesh.joints[CHARACTER[FACE_JOINTS[1]], 1])
    brows = np.exp(-(((y - 0.0195 + 9 * (x - 0.037) ** 2) / 0.0035) ** 4) - ((x - 0.034) / 0.023) ** 8)
    lashes = cv2.GaussianBlur(_mask(seen, eye).astype(np.float32), (0, 0), 3).flat[seen.pixels.numpy()]
    colors = skin * (1 - lips * (0.12, 0.36, 0.28)) * (1 - np.maximum(0.7 * brows, 1.6 * lashes).clip(0, 0.8))[:, None]
    colors[eye] = eye_colors(*eye_angles(points[eye], character), np.array(BROWN), np.array(WHITE))
    colors[mouth] = 0.7 * mouth_colors(points[mouth], seen.face.numpy()[mouth] - skipped, character)
    return colors
