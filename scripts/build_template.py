"""Derives the character's template, backend/nsf/character/template.npz, from Anny (see NOTICE).

    pip install anny==0.6.2 libigl trimesh
    python scripts/build_template.py

It is the average adult of build_body.py in Anny's own quads, with straight fingers, eyeballs, teeth and a tongue.
"""

from dataclasses import replace

import anny
import cv2
import igl
import numpy as np
import torch
from anny.models.model_data import TopologyConfig
from anny.paths import get_anny_root_dir
from build_body import SIDES, SMPL_BONES, Y_UP, Figure, mean_adult, on_both_sides, sample_people, sample_traits
from scipy import sparse
from scipy.spatial.transform import Rotation
from template_landmarks import label_landmarks
from template_levels import collapse_order
from template_parts import Quads, islands, load_parts, triangles

from nsf.body.face import ARKIT, Material
from nsf.body.model import Body, built_in_body
from nsf.body.skeleton import CHARACTER, FACE_JOINTS, FINGERS, SMPL, TWISTS
from nsf.body.skinning import skin, strongest_weights
from nsf.character.character import Character
from nsf.character.template import TEMPLATE_FILE
from nsf.geometry.loops import boundary_loops
from nsf.texture.atlas import lay_out_charts

HEADS, IDENTITIES = 500, 48
FACE_CHANGES = ("cheek", "chin", "eye", "forehead", "mouth", "nose", "head-scale", "head-fat", "head-age")
LOPSIDED = ("mouth-trans-out", "nose-trans-out")
SPREAD = {"Index": 0.08, "Middle": 0.0, "Ring": -0.09, "Pinky": -0.2}  # Radians forward from the arm's line.
LOWERED = 0.004, 0.0005, 0.006  # Metres: the upper teeth, the lower and the tongue, so that an open mouth shows teeth.
GARMENT = 0.9, 0.35  # Metres of the atlas that are kept for a loose garment.
IMPORTANCE = {"face": 150, "hand": 40, "eye": 100, "teeth": 30, "tongue": 2, "mouth": 0.1, "socket": 0.1, "body": 1}
ENLARGED = {
    "body": 1.0,
    "face": 2.4,
    "hand": 1.2,
    "eye": 2.5,
    "teeth": 1.6,
    "tongue": 0.6,
    "mouth": 0.35,
    "socket": 0.2,
}
MATERIALS = {"eye": Material.EYE, "teeth": Material.TEETH, "face": Material.SKIN, "hand": Material.SKIN}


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
    """(F, 3, 2) metres: each island enlarged, and with the body's up as nearly up as a quarter turn brings it."""
    charts, island = triangles(part.uv).astype(float), islands(part.uv).repeat(2)
    for number in np.unique(island):
        flat, corners = charts[island == number], vertices[triangles(part.corners)[island == number]]
        flat, edges = flat - flat.mean((0, 1)), corners[:, 1:] - corners[:, :1]
        if part.name == "face":  # Anny's layout favours the cheeks over the features.
            flat /= (np.square(flat).sum(2, keepdims=True) + flat.var()) ** 0.22
        rising = np.linalg.lstsq(np.diff(flat, axis=1).reshape(-1, 2), np.diff(corners[..., 1]).ravel(), rcond=None)[0]
        x, y = (np.sign(rising) * (np.abs(rising) == np.abs(rising).max())) if part.name != "hand" else (0, 1)
        areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1), np.abs(np.linalg.det(np.diff(flat, axis=1)))
        scale = ENLARGED[part.name] * np.sqrt(areas[0].sum() / areas[1].sum())
        # Apart, so that no two islands share a corner.
        charts[island == number] = scale * flat @ np.array([[y, x], [-x, y]]) + corners.mean((0, 1))[:2]
    return charts


def links_to_body(vertices: np.ndarray, faces: np.ndarray, usable: np.ndarray, first: int) -> dict[str, torch.Tensor]:
    """The built-in body's vertices whose closest `usable` face is the character's, which begins at face `first`."""
    points, near = built_in_body().vertices.double().numpy(), np.flatnonzero(usable)
    _, face, closest = igl.point_mesh_squared_distance(points, vertices, faces[near])
    linked, corners = np.flatnonzero(near[face] >= first), faces[near[face]]
    barycentrics = igl.barycentric_coordinates(closest, *(vertices[corner] for corner in corners.T))
    parts = linked, corners[linked] - faces[first:].min(), barycentrics[linked].astype("f4")
    return dict(zip(("linked", "link_corners", "link_barycentrics"), map(torch.from_numpy, parts), strict=True))


def game_arrays(parts: list[Quads], whole: Body, character: Character) -> dict[str, np.ndarray]:
    """The atlas of the `whole` template, and its levels of detail."""
    vertices = whole.vertices.numpy()
    flat = charts_of(parts[0], vertices)
    garment = triangles(np.array([[(0, 0), (1, 0), (1, 1), (0, 1)]]) * GARMENT - 20)
    uv = lay_out_charts(np.concatenate([flat, character.charts, garment]).astype("f4"))
    places, wedges = np.unique(uv[:-2].reshape(-1, 2), axis=0, return_inverse=True)

    # The lighter levels must also hold a blink, an open mouth, a smile and bent joints.
    pose, first = torch.zeros(len(CHARACTER), 3), len(vertices) - len(character.mesh.vertices)
    pose[[CHARACTER[name] for name in FINGERS], 2] = torch.tensor([-1.0, 1.0]).repeat_interleave(len(FINGERS) // 2)
    pose[SMPL.pair("knee"), 0] = 1.5
    pose[SMPL.pair("hip"), 0] = -1
    pose[SMPL.pair("elbow"), 1] = torch.tensor([-1.5, 1.5])
    shapes = torch.stack(
        [*[whole.vertices] * 3, skin(whole.vertices, whole.weights, whole.bones(pose, whole.joints[0]))]
    )
    for shape, names in zip(shapes[1:], (("eyeBlink", "jawOpen"), ("mouthSmile", "browInnerUp")), strict=False):
        shape[first:][character.head] += character.expressions[[name.startswith(names) for name in ARKIT]].sum(0)
    importance = np.repeat([IMPORTANCE[part.name] for part in parts], [2 * len(part.corners) for part in parts])
    wedges = wedges.reshape(-1, 3)
    merges, merged_at = collapse_order(
        shapes.transpose(0, 1).double().numpy(), whole.faces.numpy(), wedges, places, importance
    )
    indices = {"wedges": wedges, "merges": merges, "merged_at": merged_at}
    return {"uv": places, "garment_uv": uv[-2]} | {name: each.astype("i2") for name, each in indices.items()}


def build(model: anny.Anny, mean: Figure) -> dict[str, np.ndarray]:
    mean.vertices += (shift := built_in_body().joints[0].numpy() - mean.head("Hips"))
    mean.heads += shift
    (parts, read), figure = load_parts(model, mean), straightened(mean)
    body, _, _, _, *eyes, upper_teeth, lower_teeth, tongue, left, _ = parts
    vertices, faces = read @ figure.vertices, triangles(np.concatenate([part.corners for part in parts]))
    for part, drop in zip((upper_teeth, lower_teeth, tongue), LOWERED, strict=True):
        vertices[np.unique(part.corners), 1] -= drop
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
    skinning = strongest_weights(torch.from_numpy(weights).float())

    names = np.repeat([part.name for part in parts], [2 * len(part.corners) for part in parts])
    ahead = vertices[faces, 2].mean(1) > joints[eye_joints[0], 2] + 0.007
    outer, first = np.isin(names, ("body", "face", "hand")) | ((names == "eye") & ahead), len(faces) - len(own)
    rims = boundary_loops(triangles(np.concatenate([part.corners for part in parts[1:4] + parts[-2:]])) - head.start)
    face_rim, left_rim, right_rim = (torch.from_numpy(rim) for rim in sorted(rims, key=min))
    points, centres = torch.from_numpy(vertices).float(), torch.from_numpy(joints).float()
    own_faces = torch.from_numpy(own - head.start)
    mesh = Body.of_one_shape(points[head.start :], own_faces, skinning[head.start :], centres, CHARACTER)
    character = Character(
        mesh,
        torch.from_numpy(np.concatenate([charts_of(part, vertices) for part in parts[1:]])).float(),
        torch.tensor([MATERIALS.get(name, Material.MOUTH) for name in names[first:]], dtype=torch.uint8),
        torch.from_numpy(outer[first:]),
        torch.from_numpy(expressions[:, head]).float(),
        face_rim, left_rim, right_rim, torch.empty(0), torch.empty(0),
        **links_to_body(read @ mean.vertices, faces, outer, first),
    )  # fmt: skip
    shapes = identities(model, read[head], vertices[head], np.random.default_rng(1))
    uv = np.concatenate([part.uv for part in parts])
    lips = cv2.imread(str(get_anny_root_dir() / "data/mpfb2/textures/mpfb_lips.jpg"), cv2.IMREAD_GRAYSCALE)
    uv = torch.from_numpy(triangles(uv)).float()
    whole = Body.of_one_shape(points, torch.from_numpy(faces), skinning, centres, CHARACTER)
    character = label_landmarks(character, whole, uv, torch.from_numpy(lips))
    steps, (strongest, bones) = np.abs(shapes).max((1, 2)) / 127, skinning.topk(4)
    arrays = {"vertices": points, "joints": centres, "weights": strongest.half(), "bones": bones.byte()}
    return {name: each.numpy() for name, each in (arrays | character.arrays()).items()} | {
        **game_arrays(parts, whole, character),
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
