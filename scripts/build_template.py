"""Derives the character's template, backend/nsf/character/template.npz, from Anny (see NOTICE).

    pip install anny==0.6.2 libigl trimesh
    python scripts/build_template.py

It is the average adult of build_body.py in Anny's own quads, with straight fingers, eyeballs, teeth and a tongue.
"""

from dataclasses import dataclass, replace

import anny
import cv2
import igl
import numpy as np
import torch
from anny.models.model_data import TopologyConfig
from anny.paths import get_anny_root_dir
from anny.utils.obj_utils import load_obj_file
from build_body import SIDES, SMPL_BONES, Y_UP, Figure, mean_adult, on_both_sides, sample_people, sample_traits
from scipy import sparse
from scipy.spatial.transform import Rotation
from template_landmarks import label_landmarks

from nsf.body.face import ARKIT, Material
from nsf.body.kinematics import Y, Z
from nsf.body.model import Body, built_in_body
from nsf.body.skeleton import CHARACTER, FACE_JOINTS, FINGERS, SMPL, TWISTS
from nsf.body.skinning import strongest_weights
from nsf.character.character import Character
from nsf.character.template import TEMPLATE_FILE
from nsf.geometry.loops import boundary_loops, connected_pieces

HEADS, IDENTITIES = 500, 48
FACE_CHANGES = ("cheek", "chin", "eye", "forehead", "mouth", "nose", "head-scale", "head-fat", "head-age")
LOPSIDED = ("mouth-trans-out", "nose-trans-out")
SPREAD = {"Index": 0.08, "Middle": 0.0, "Ring": -0.09, "Pinky": -0.2}  # Radians forward from the arm's line.
# The face lies ahead of a line from the forehead to the throat, which bends before the ear: (y, z) from the eyes.
FOREHEAD, TEMPLE, THROAT = (0.062, 0.002), (-0.02, -0.058), (-0.128, -0.07)
EYE_QUADS = 6  # Along each edge of the cube that is rounded to an eyeball.
ENLARGED = {"face": 2.4, "hand": 1.2, "eye": 2.5, "teeth": 1.6, "tongue": 0.6, "mouth": 0.35, "socket": 0.2}
MATERIALS = {"eye": Material.EYE, "teeth": Material.TEETH, "face": Material.SKIN, "hand": Material.SKIN}


@dataclass
class Quads:
    """One part of the template."""

    name: str
    corners: np.ndarray
    """(Q, 4)"""
    uv: np.ndarray
    """(Q, 4, 2)"""

    def chosen(self, name: str, which: np.ndarray) -> "Quads":
        return Quads(name, self.corners[which], self.uv[which])


def triangles(quads: np.ndarray) -> np.ndarray:
    return quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3, *quads.shape[2:])


def islands(uv: np.ndarray) -> np.ndarray:
    """(Q,) numbers, for `uv` (Q, corners, 2)."""
    welded = np.unique(uv.reshape(-1, 2), axis=0, return_inverse=True)[1].reshape(uv.shape[:2])
    return connected_pieces(welded, welded.max() + 1)[welded[:, 0]]


def split_skin(skin: Quads, mean: Figure, eyes: np.ndarray) -> list[Quads]:
    """The rest of the body, then the face, the eye sockets, the mouth and the hands."""
    island, centres = islands(skin.uv), mean.vertices[skin.corners].mean(1)

    def around(point: np.ndarray) -> np.ndarray:
        return island == island[np.linalg.norm(centres - point, axis=1).argmin()]

    middle = eyes.mean(0)
    sockets = around(eyes[0] - (0, 0, 0.015)) | around(eyes[1] - (0, 0, 0.015))
    hands = [around(mean.head(f"{side}HandMiddle2")) for side, _ in SIDES]
    y, z = (centres - middle).T[1:]
    heights, depths = zip(THROAT, TEMPLE, FOREHEAD, strict=True)
    face = around(middle + 0.03 * Z) & (y > THROAT[0]) & (y < FOREHEAD[0]) & (z > np.interp(y, heights, depths))
    mouth = around(middle - 0.07 * Y - 0.06 * Z)
    taken = face | mouth | sockets | hands[0] | hands[1]
    parts = ("body", ~taken), ("face", face), ("socket", sockets), ("mouth", mouth), *(("hand", each) for each in hands)
    return [skin.chosen(*part) for part in parts]


def eyeball(helper: np.ndarray, first: int) -> tuple[Quads, np.ndarray]:
    """A rounder one than Anny's `helper` (N, 3), numbered from `first`, and the map (M, N) from that to it."""
    u, v = np.tan(np.pi / 4 * np.mgrid[-1 : 1 : (EYE_QUADS + 1) * 1j, -1 : 1 : (EYE_QUADS + 1) * 1j])
    grid = np.dstack([u, v, np.ones_like(u)])
    side = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], 2).reshape(-1, 4, 3)
    turns = Rotation.from_euler("xy", [(0, 0), (90, 0), (-90, 0), (0, 90), (0, -90), (0, 180)], degrees=True)
    points = np.concatenate([side @ turn.T for turn in turns.as_matrix()])
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    uv = points[..., :2] / (1.35 + points[..., 2:])
    uv[-len(side) :] = 0.3 * side[..., :2] + 5  # The back is an island of its own.
    directions, corners = np.unique(points.round(6).reshape(-1, 3) + 0.0, axis=0, return_inverse=True)
    centre = (helper.min(0) + helper.max(0)) / 2
    centre[2] = helper[:, 2].max() - (radius := np.ptp(helper[:, :2], axis=0).mean() / 2) - 0.001
    wanted, known = (np.column_stack([each, np.ones(len(each))]) for each in (centre + radius * directions, helper))
    return Quads("eye", first + corners.reshape(-1, 4), uv.round(6) + 10 * np.sign(centre[0])), wanted @ np.linalg.pinv(
        known
    )


def straightened(mean: Figure) -> Figure:
    figure = replace(mean, vertices=mean.vertices.copy(), heads=mean.heads.copy())
    for side, sign in SIDES:
        for finger, angle in SPREAD.items():
            bone, direction = f"{side}Hand{finger}", np.array([sign * np.cos(angle), 0, np.sin(angle)])
            for knuckle in (1, 2):
                figure.aim(f"{bone}{knuckle}", f"{bone}{knuckle + 1}", direction)
            last = figure.vertices[figure.weights[:, figure.names.index(f"{bone}3")] > 0.9]
            tip = last.mean(0) - figure.head(f"{bone}3")
            figure.turn(f"{bone}3", Rotation.align_vectors(direction, tip)[0].as_rotvec())
    return figure


def skeleton_of(figure: Figure) -> tuple[np.ndarray, np.ndarray]:
    """Joints (J, 3) and weights (V, J), as yet without the jaw and the eyes."""
    bones = dict(zip(SMPL.names, SMPL_BONES, strict=True))
    bones |= {name: f"{name.split('_')[0].title()}Hand{name.split('_')[1].title()}" for name in FINGERS}
    joints, weights = np.zeros((len(CHARACTER), 3)), np.zeros((len(figure.weights), len(CHARACTER)))
    for name, bone in bones.items():
        joints[CHARACTER[name]] = figure.head(bone)
        weights[:, CHARACTER[name]] = 0 if name.endswith("_hand") else figure.weights[:, figure.names.index(bone)]
    for name, twist in TWISTS.items():
        joints[CHARACTER[name]] = joints[CHARACTER[twist.parent]]
    return joints, weights


def jaw_of(vertices: np.ndarray, opened: np.ndarray, teeth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hinge (3,) about which the lower `teeth` make the offsets `opened`, and each vertex's share (V,) of that."""
    before, after = vertices[teeth], (vertices + opened)[teeth]
    turn = Rotation.align_vectors(after - after.mean(0), before - before.mean(0))[0].as_matrix()
    shift = after.mean(0) - turn @ before.mean(0)
    hinge = np.append(0, np.linalg.solve(np.eye(2) - turn[1:, 1:], shift[1:]))
    rigid = vertices @ turn.T + shift - vertices
    return hinge, ((opened * rigid).sum(1) / np.square(rigid).sum(1).clip(1e-5)).clip(0, 1)


def at_rest(model: anny.Anny, **settings: dict[str, float]) -> np.ndarray:
    return model(**settings)["rest_vertices"][0].numpy() @ Y_UP.T


def identities(model: anny.Anny, read: sparse.csr_array, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Principal components (S, H, 3) of the heads that `read` takes from Anny, each first laid onto the `mean`."""
    names = sorted({label.removeprefix("l-").removeprefix("r-") for label in model.local_change_labels})
    names = [name for name in names if name.startswith(FACE_CHANGES) and name not in LOPSIDED]
    heads, mean = [], mean - mean.mean(0)
    for index in range(HEADS):
        changes = on_both_sides(model, {name: np.clip(rng.normal(0, 0.35), -1, 1) for name in names})
        traits = sample_traits(model, rng, adult=index < 0.9 * HEADS)
        shares = rng.dirichlet([0.5] * 3)
        traits |= dict(zip(("african", "asian", "caucasian"), shares.tolist(), strict=True))
        head = read @ at_rest(model, phenotype_kwargs=traits, local_changes_kwargs=changes)
        head = Rotation.align_vectors(mean, head - head.mean(0))[0].apply(head - head.mean(0))
        heads.append(head * np.linalg.norm(mean) / np.linalg.norm(head) - mean)
    _, spreads, directions = np.linalg.svd(np.reshape(heads, (HEADS, -1)) / np.sqrt(HEADS), full_matrices=False)
    return (spreads[:, None] * directions)[:IDENTITIES].reshape(IDENTITIES, -1, 3)


def charts_of(part: Quads, vertices: np.ndarray) -> np.ndarray:
    """(F, 3, 2) metres, enlarged and facing up."""
    flat, corners = triangles(part.uv), vertices[triangles(part.corners)]
    sides, edges = flat[:, 1:] - flat[:, :1], corners[:, 1:] - corners[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    return flat * ENLARGED[part.name] * np.sqrt(areas.sum() / np.abs(np.linalg.det(sides)).sum())


def links_to_body(vertices: np.ndarray, faces: np.ndarray, usable: np.ndarray, first: int) -> dict[str, torch.Tensor]:
    """The built-in body's vertices whose closest `usable` face is the character's, which begins at face `first`."""
    points, near = built_in_body().vertices.double().numpy(), np.flatnonzero(usable)
    _, face, closest = igl.point_mesh_squared_distance(points, vertices, faces[near])
    linked, corners = np.flatnonzero(near[face] >= first), faces[near[face]]
    barycentrics = igl.barycentric_coordinates(closest, *(vertices[corner] for corner in corners.T))
    parts = linked, corners[linked] - faces[first:].min(), barycentrics[linked].astype("f4")
    return dict(zip(("linked", "link_corners", "link_barycentrics"), map(torch.from_numpy, parts), strict=True))


def load_parts(model: anny.Anny, mean: Figure) -> tuple[list[Quads], sparse.csr_array]:
    """In the template's order, and the matrix that gives its vertices from Anny's."""
    _, places, groups = load_obj_file(get_anny_root_dir() / "data/mpfb2/3dobjs/base.obj")

    def helper(name: str, group: str) -> Quads:
        found = groups[f"helper-{group}"]
        return Quads(
            name, found["face_vertex_indices"].numpy(), places[found["face_texture_coordinate_indices"]].numpy()
        )

    count, eyes = len(mean.vertices), []
    rows = [sparse.eye_array(count, format="csr")]
    for side in "lr":
        own = np.unique(helper("eye", f"{side}-eye").corners)
        ball, weights = eyeball(mean.vertices[own], sum(each.shape[0] for each in rows))
        eyes.append(ball)
        rows.append(sparse.csr_array(weights) @ rows[0][own])
    read = sparse.vstack(rows, format="csr")
    centres = np.stack([(read @ mean.vertices)[np.unique(each.corners)].mean(0) for each in eyes])
    skin = Quads("skin", model.faces.numpy(), model.texture_coordinates[model.face_texture_coordinate_indices].numpy())
    *body_and_face, left, right = split_skin(skin, mean, centres)
    inside = helper("teeth", "upper-teeth"), helper("teeth", "lower-teeth"), helper("tongue", "tongue")
    parts = [*body_and_face, *eyes, *inside, left, right]
    owner = np.full(read.shape[0], -1)
    for index, part in enumerate(parts):
        owner[part.corners] = index
    order = owner.argsort(kind="stable")[(owner < 0).sum() :]
    numbers = np.zeros_like(owner)
    numbers[order] = np.arange(len(order))
    return [replace(part, corners=numbers[part.corners]) for part in parts], read[order]


def build(model: anny.Anny, mean: Figure) -> dict[str, np.ndarray]:
    mean.vertices += (shift := built_in_body().joints[0].numpy() - mean.head("Hips"))
    mean.heads += shift
    (parts, read), figure = load_parts(model, mean), straightened(mean)
    body, _, _, _, *eyes, _, lower_teeth, tongue, left, _ = parts
    vertices, faces = read @ figure.vertices, triangles(np.concatenate([part.corners for part in parts]))
    own = faces[2 * len(body.corners) :]
    head, neutral = slice(own.min(), left.corners.min()), at_rest(model)
    expressions = np.stack([read @ (at_rest(model, facial_actions={name: 1.0}) - neutral) for name in ARKIT])

    joints, weights = skeleton_of(figure)
    weights, (jaw, *eye_joints) = (read @ weights).clip(0), (CHARACTER[name] for name in FACE_JOINTS)
    joints[jaw], with_jaw = jaw_of(vertices, expressions[ARKIT.index("jawOpen")], np.unique(lower_teeth.corners))
    weights[eyes[0].corners.min() : head.stop] = np.eye(len(CHARACTER))[CHARACTER["head"]]
    with_jaw[: head.start], with_jaw[lower_teeth.corners], with_jaw[tongue.corners] = 0, 1, 1
    weights *= 1 - with_jaw[:, None]
    weights[:, jaw] = with_jaw
    for eye, joint in zip(eyes, eye_joints, strict=True):
        joints[joint], weights[eye.corners] = vertices[np.unique(eye.corners)].mean(0), np.eye(len(CHARACTER))[joint]
    weights = strongest_weights(torch.from_numpy(weights).float())

    names = np.repeat([part.name for part in parts], [2 * len(part.corners) for part in parts])
    ahead = vertices[faces, 2].mean(1) > joints[eye_joints[0], 2] + 0.007
    outer, first = np.isin(names, ("body", "face", "hand")) | ((names == "eye") & ahead), len(faces) - len(own)
    rims = boundary_loops(triangles(np.concatenate([part.corners for part in parts[1:4] + parts[-2:]])) - head.start)
    face_rim, left_rim, right_rim = (torch.from_numpy(rim) for rim in sorted(rims, key=min))
    points, centres = torch.from_numpy(vertices).float(), torch.from_numpy(joints).float()
    own_faces = torch.from_numpy(own - head.start)
    mesh = Body.of_one_shape(points[head.start :], own_faces, weights[head.start :], centres, CHARACTER)
    character = Character(
        mesh,
        torch.from_numpy(np.concatenate([charts_of(part, vertices) for part in parts[1:]])).float(),
        torch.tensor([MATERIALS.get(name, Material.MOUTH) for name in names[first:]], dtype=torch.uint8),
        torch.from_numpy(outer[first:]),
        torch.from_numpy(expressions[:, head]).float(),
        face_rim, left_rim, right_rim, torch.empty(0), torch.empty(0),
        **links_to_body(read @ mean.vertices, faces, outer, first),
    )  # fmt: skip
    shapes, uv = (
        identities(model, read[head], vertices[head], np.random.default_rng(1)),
        np.concatenate([part.uv for part in parts]),
    )
    lips = cv2.imread(str(get_anny_root_dir() / "data/mpfb2/textures/mpfb_lips.jpg"), cv2.IMREAD_GRAYSCALE)
    uv = torch.from_numpy(triangles(uv)).float()
    whole = Body.of_one_shape(points, torch.from_numpy(faces), weights, centres, CHARACTER)
    character = label_landmarks(character, whole, uv, torch.from_numpy(lips))
    steps, (strongest, bones) = np.abs(shapes).max((1, 2)) / 127, weights.topk(4)
    arrays = {"vertices": points, "joints": centres, "uv": uv, "weights": strongest.half(), "bones": bones.byte()}
    return {name: each.numpy() for name, each in (arrays | character.arrays()).items()} | {
        "faces": faces.astype("i2"),
        "identities": (shapes / steps[:, None, None]).round().astype("i1"),
        "identity_steps": steps.astype("f4"),
    }


def load_model() -> anny.Anny:
    whole = TopologyConfig(
        "makehuman", remove_unattached_vertices=False, triangulate_faces=False, eyes=False, tongue=False
    )
    return anny.Anny(
        rig="mixamo",
        topology=whole,
        local_changes="default",
        phenotypes="all",
        facial_actions="all",
        skinning_method="lbs",
    )


if __name__ == "__main__":
    anny_model = load_model()
    np.savez_compressed(
        TEMPLATE_FILE, **build(anny_model, mean_adult(sample_people(anny_model, np.random.default_rng(0))))
    )
