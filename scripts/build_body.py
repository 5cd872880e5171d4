"""Derives the built-in body, backend/nsf/body/body.npz, from Anny (see NOTICE).

    pip install anny==0.6.2 libigl trimesh
    python scripts/build_body.py

It samples people, stands each in SMPL's T-pose, keeps the principal components, and carries them over to one
closed, even mesh without eye sockets or the inside of the mouth.
"""

from dataclasses import dataclass

import anny
import igl
import numpy as np
import torch
import trimesh
from scipy import ndimage, sparse
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

from nsf.body.model import BODY_FILE
from nsf.body.skeleton import SMPL

PEOPLE, COMPONENTS, FACES = 600, 32, 13776  # As many faces as SMPL has.
VOXEL = 0.003  # Fine enough to keep the fingers apart.
Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
SIDES = (("Left", 1), ("Right", -1))
FINGERS = ("Index", "Middle", "Ring", "Pinky")
SMPL_BONES = (
    "Hips", "LeftUpLeg", "RightUpLeg", "Spine", "LeftLeg", "RightLeg", "Spine1", "LeftFoot", "RightFoot", "Spine2",
    "LeftToeBase", "RightToeBase", "Neck", "LeftShoulder", "RightShoulder", "Head", "LeftArm", "RightArm",
    "LeftForeArm", "RightForeArm", "LeftHand", "RightHand", "LeftHandMiddle1", "RightHandMiddle1",
)  # fmt: skip
# Changes of proportion that Anny's phenotypes do not cover.
PROPORTIONS = (
    "measure-upperarm-length", "measure-lowerarm-length", "upperlegs-height", "lowerlegs-height", "hip-scale-horiz",
    "hip-scale-depth", "hip-scale-vert", "torso-scale-horiz", "torso-scale-depth", "torso-scale-vert",
    "measure-shoulder-dist", "measure-neck-height", "head-scale-vert", "head-scale-horiz", "head-scale-depth",
    "buttocks-volume", "measure-waist-circ", "hand-scale", "foot-scale", "hand-fingers-length",
)  # fmt: skip


@dataclass
class Figure:
    """One of Anny's people on its Mixamo rig."""

    vertices: np.ndarray
    heads: np.ndarray
    weights: np.ndarray
    names: list[str]
    parents: list[int]

    def head(self, bone: str) -> np.ndarray:
        return self.heads[self.names.index(bone)].copy()

    def turn(self, bone: str, rotation: np.ndarray) -> None:
        """Turn a bone and all below it by a rotation vector. Skin turns by its share of the angle, keeping volume."""
        below = [self.names.index(bone)]
        for child, parent in enumerate(self.parents):
            if parent in below:
                below.append(child)
        pivot, share = self.head(bone), self.weights[:, below].sum(1)
        moved = share > 0
        self.vertices[moved] = Rotation.from_rotvec(share[moved, None] * rotation).apply(self.vertices[moved] - pivot)
        self.vertices[moved] += pivot
        self.heads[below] = Rotation.from_rotvec(rotation).apply(self.heads[below] - pivot) + pivot

    def aim(self, bone: str, child: str, direction: np.ndarray) -> np.ndarray:
        rotation = Rotation.align_vectors(direction, self.head(child) - self.head(bone))[0].as_rotvec()
        self.turn(bone, rotation)
        return rotation

    def stand_in_t_pose(self) -> None:
        x, _, z = np.eye(3)
        for side, sign in SIDES:
            self.turn(f"{side}Shoulder", sign * np.radians(12) * z)
            for bone, child in (("Arm", "ForeArm"), ("ForeArm", "Hand"), ("Hand", "HandMiddle1")):
                self.aim(side + bone, side + child, sign * x)
            _, up, forward = self.head(f"{side}HandIndex1") - self.head(f"{side}HandPinky1")
            for bone in ("ForeArm", "Hand"):
                self.turn(side + bone, np.arctan2(up, forward) / 2 * x)
            turned = np.zeros(3)
            for bone, child in (("UpLeg", "Leg"), ("Leg", "Foot")):
                turned += self.aim(
                    side + bone, side + child, (self.head(side + child) - self.head(side + bone)) * (1 - x)
                )
            self.turn(f"{side}Foot", -turned)
        origin = [0, self.vertices[:, 1].min(), self.head("Hips")[2]]
        self.vertices -= origin
        self.heads -= origin

    def flat(self) -> np.ndarray:
        return np.concatenate([self.vertices, [self.head(bone) for bone in SMPL_BONES]])


def sample_traits(model: anny.Anny, rng: np.random.Generator, adult: bool) -> dict[str, float]:
    traits = {label: rng.beta(2, 2) for label in model.phenotype_labels}
    traits |= {"gender": rng.beta(0.4, 0.4), "weight": rng.random(), "height": rng.uniform(0.2, 0.6)}
    return traits | {"age": rng.uniform(0.6, 1) if adult else rng.uniform(0.25, 0.6)}


def on_both_sides(model: anny.Anny, amounts: dict[str, float]) -> dict[str, float]:
    """Anny's local changes for `amounts`, whose names have no side."""
    names = {label: label.removeprefix("l-").removeprefix("r-") for label in model.local_change_labels}
    return {label: float(amounts[name]) for label, name in names.items() if name in amounts}


def sample_people(model: anny.Anny, rng: np.random.Generator) -> list[Figure]:
    """People in T-pose, the last fifth of them children."""
    empty = torch.zeros(len(model.template_vertices), model.bone_count, dtype=model.dtype)
    weights = empty.scatter_add(1, model.vertex_bone_indices, model.vertex_bone_weights).numpy()
    names = [label.removeprefix("mixamorig:") for label in model.bone_labels]
    people = []
    for index in range(PEOPLE):
        traits = sample_traits(model, rng, adult=index < PEOPLE * 0.8)
        amounts = {f"{name}-incr": np.clip(rng.normal(0, 0.35), -1, 1) for name in PROPORTIONS}
        amounts["stomach-pregnant-incr"] = rng.beta(0.3, 2)
        rest = model(phenotype_kwargs=traits, local_changes_kwargs=on_both_sides(model, amounts))
        vertices, heads = (rest[key][0].numpy() @ Y_UP.T for key in ("rest_vertices", "rest_bone_heads"))
        people.append(Figure(vertices, heads, weights, names, list(model.bone_parents)))
        people[-1].stand_in_t_pose()
    return people


def mean_adult(people: list[Figure]) -> Figure:
    adults, first = people[: PEOPLE * 4 // 5], people[0]
    vertices, heads = np.mean([p.vertices for p in adults], 0), np.mean([p.heads for p in adults], 0)
    return Figure(vertices, heads, first.weights, first.names, first.parents)


def hand_shapes(mean: Figure) -> np.ndarray:
    """One standard deviation of curled fingers, spread fingers and a moved thumb, for each hand."""
    x, y, z = np.eye(3)
    step, shapes = 1e-3, []
    for side, sign in SIDES:
        for turns in (
            {f"{finger}{knuckle}": -sign * 0.25 * z for finger in FINGERS for knuckle in (2, 3)},
            {f"{finger}1": sign * angle * y for finger, angle in zip(FINGERS, (-0.1, 0, 0.08, 0.18), strict=True)},
            {"Thumb1": sign * 0.25 * y, "Thumb2": sign * 0.1 * y},
            {"Thumb1": 0.3 * x},
        ):
            moved = Figure(mean.vertices.copy(), mean.heads.copy(), mean.weights, mean.names, mean.parents)
            for bone, rotation in turns.items():
                moved.turn(f"{side}Hand{bone}", step * rotation)
            shapes.append((moved.flat() - mean.flat()) / step)
    return np.stack(shapes)


def smpl_weights(figure: Figure) -> np.ndarray:
    """Thumbs go to the wrist and the other fingers to SMPL's hand joint."""
    merged = np.zeros((len(figure.weights), len(SMPL_BONES)))
    for name, column in zip(figure.names, figure.weights.T, strict=True):
        if name not in SMPL_BONES:
            name = name[: name.index("Hand")] + ("Hand" if "Thumb" in name else "HandMiddle1")
        merged[:, SMPL_BONES.index(name)] += column
    return merged


def outer_skin(vertices: np.ndarray, faces: np.ndarray, joints: np.ndarray) -> trimesh.Trimesh:
    """The outside of the union of all parts, with the narrow gaps of the head and the toes closed."""
    low = vertices.min(0) - 5 * VOXEL
    shape = np.ceil((vertices.max(0) - low) / VOXEL).astype(int) + 5
    inside = np.zeros(shape, bool)
    for start in range(0, shape[0], 64):
        slab = inside[start : start + 64]
        points = low + VOXEL * (np.indices(slab.shape).reshape(3, -1).T + np.array([start, 0, 0]))
        slab[:] = igl.fast_winding_number(vertices, faces, points).reshape(slab.shape) > 0.5
    ankle, neck = ((joints[[SMPL["left_ankle"], SMPL["neck"]], 1] - low[1]) / VOXEL).astype(int)
    for part in (inside[:, :ankle], inside[:, neck:]):
        part |= ndimage.binary_closing(part, np.ones((3, 3, 3)), iterations=2)
    field = ndimage.gaussian_filter(ndimage.binary_fill_holes(inside).astype("f4"), 0.8)
    points, triangles, *_ = marching_cubes(field, 0.5, gradient_direction="ascent")
    return max(trimesh.Trimesh(low + VOXEL * points, triangles).split(), key=lambda part: part.area)


def remesh(skin: trimesh.Trimesh, joints: np.ndarray) -> trimesh.Trimesh:
    """Even triangles, smaller on the hands and the head, which are magnified while the shortest edges collapse."""
    magnified = skin.vertices.copy()
    for joint, axis, factor in (("left_wrist", (1, 0, 0), 3), ("right_wrist", (-1, 0, 0), 3), ("neck", (0, 1, 0), 1.9)):
        relative = skin.vertices - joints[SMPL[joint]]
        magnified += (factor - 1) * np.clip(relative @ axis / 0.06, 0, 1)[:, None] * relative
    _, faces, _, origins = igl.decimate(np.asfortranarray(magnified), np.asfortranarray(skin.faces, "i4"), FACES)
    mesh = trimesh.Trimesh(skin.vertices[origins], faces, process=False)
    mean = trimesh.smoothing.laplacian_calculation(mesh)
    for _ in range(6):
        slide = mean @ mesh.vertices - mesh.vertices
        slide -= mesh.vertex_normals * (slide * mesh.vertex_normals).sum(1, keepdims=True)
        mesh.vertices = igl.point_mesh_squared_distance(mesh.vertices + slide / 2, skin.vertices, skin.faces)[2]
    return mesh


def carry_over(points: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> sparse.csr_array:
    """The matrix that reads per-vertex values at the surface points closest to `points`."""
    _, face, closest = igl.point_mesh_squared_distance(points, vertices, faces)
    weights = trimesh.triangles.points_to_barycentric(vertices[faces[face]], closest)
    entries = (weights.ravel(), (np.arange(len(points)).repeat(3), faces[face].ravel()))
    return sparse.csr_array(entries, shape=(len(points), len(vertices)))


def main() -> None:
    model = anny.Anny(rig="mixamo", local_changes="default", phenotypes="all", skinning_method="lbs")
    people, faces = sample_people(model, np.random.default_rng(0)), model.faces.numpy()
    mean = mean_adult(people)
    vertices = mean.vertices
    deviations = np.stack([person.flat() - mean.flat() for person in people])
    _, spreads, directions = np.linalg.svd(deviations.reshape(PEOPLE, -1) / np.sqrt(PEOPLE), full_matrices=False)
    components = (spreads[:, None] * directions)[:COMPONENTS].reshape(COMPONENTS, -1, 3)
    shapes, joints = np.concatenate([components, hand_shapes(mean)]), mean.flat()[len(vertices) :]
    mesh = remesh(outer_skin(vertices, faces, joints), joints)
    if not (mesh.is_volume and mesh.euler_number == 2):
        raise SystemExit("The remeshed body is not one closed surface without handles.")
    read = carry_over(mesh.vertices, vertices, faces)
    np.savez_compressed(
        BODY_FILE,
        vertices=mesh.vertices.astype("f4"),
        faces=mesh.faces.astype("i2"),
        weights=(read @ smpl_weights(mean)).clip(0).astype("f2"),
        joints=joints.astype("f4"),
        shape_vertices=np.stack([read @ shape[: len(vertices)] for shape in shapes]).astype("f2"),
        shape_joints=shapes[:, len(vertices) :].astype("f4"),
    )
    kept = (spreads[:COMPONENTS] ** 2).sum() / (spreads**2).sum()
    print(f"{len(mesh.vertices)} vertices; {COMPONENTS} components keep {kept:.3%} of the variance")


if __name__ == "__main__":
    main()
