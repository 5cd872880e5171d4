"""Whether the face of each avatar of CASES/NAME/fit acts, and is the person's. Contact sheets go to CASES/sheets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from benchmarks.measuring import row, table
from torch import Tensor

import nsf
from nsf.body.face import ARKIT, Material
from nsf.body.hand_poses import hand_pose
from nsf.body.skeleton import CHARACTER, FINGERS
from nsf.capture.landmarks.networks import load_networks
from nsf.capture.landmarks.parts import estimate_face_near
from nsf.capture.photos import aligned_photo
from nsf.capture.recording import Capture, spread
from nsf.capture.segmentation.person import find_person
from nsf.capture.view import View
from nsf.character.landmarks import LEFT_EYE, RIGHT_EYE
from nsf.export.preview import relaxed_pose, render_mesh
from nsf.geometry.pixels import cover, sample_texture, to_bytes, write_picture
from nsf.pipeline.acting import acted_surface

PIXEL = 0.0004  # Metres, in a close-up.
FRONTAL = 0.8  # The cosine of the face's angle from the camera, in the photos that are compared.
SHEET: dict[str, tuple[str, dict[str, tuple[float, ...]], dict[str, float]]] = {
    "fist": ("hand", {}, {}),
    "point": ("hand", {}, {}),
    "blink": ("head", {}, {"eyeBlinkLeft": 1.0}),
    "smile": ("head", {}, {"mouthSmile": 0.7, "mouthUpperUp": 0.4, "cheekSquint": 0.5, "jawOpen": 0.1}),
    "open mouth": ("head", {}, {"jawOpen": 1.0}),
    "arms overhead": ("body", {"collar": (0, 0, 0.35), "shoulder": (0, 0, 1.1)}, {}),
    "squat": ("body", {"hip": (-1.7, 0, 0.25), "knee": (2.1, 0, 0), "ankle": (-0.4, 0, 0)}, {}),
    "twisted forearm": ("arm", {"wrist": (2.27, 0, 0)}, {}),
}


def expression(rig: nsf.Rig, amounts: dict[str, float]) -> Tensor:
    """(1, 52). A name without a side means both."""
    return rig.vertices.new_tensor([[sum(amounts[key] for key in amounts if name.startswith(key)) for name in ARKIT]])


def visible_areas(rig: nsf.Rig, **amounts: float) -> dict[Material, float]:
    """Square millimetres of each material on the left half of the face, from the front."""
    assert rig.materials is not None
    vertices = rig.shaped(relaxed_pose()[None] * 0, expression(rig, amounts))[0]
    x, y, z = ((vertices - rig.joints[CHARACTER["left_eye_smplhf"]]) / PIXEL).unbind(1)
    seen = cover(torch.stack([x + 70, 60 - y, 1e4 - z], 1), rig.faces, 400, 140)
    return {each: float((rig.materials[seen.face] == each).sum()) * (1000 * PIXEL) ** 2 for each in Material}


def landmark_errors(avatar: nsf.Avatar, rig: nsf.Rig, capture: Capture, views: Sequence[View]) -> list[float]:
    """For frontal photos: the mean distance between their landmarks and a render's, over that between the eyes."""
    assert avatar.character is not None and rig.uv is not None and rig.texture is not None
    motion, errors = avatar.fitted.motion(range(len(views)), range(len(views)), capture.fps), []
    heads = rig.bones(*map(torch.from_numpy, (motion.poses, motion.translations)))[:, CHARACTER["head"]]
    for frame in spread((heads[:, 2, 2] < -FRONTAL).nonzero()[:, 0].tolist(), 8):
        if (photo := aligned_photo(capture, views[frame], full=True)) is None:
            continue
        multiple = photo.shape[1] / capture.camera.width
        projected = capture.camera.project(acted_surface(rig, motion, frame))
        projected[:, :2] = (projected[:, :2] + 0.5) * multiple - 0.5
        seen = cover(projected, rig.faces, *photo.shape[:2])
        render = to_bytes(seen.image(sample_texture(rig.texture, seen.of_corners(rig.uv)), 128)).numpy()
        expected = avatar.character.at_landmarks(projected[-len(avatar.character.mesh.vertices) :, :2]).numpy()
        ours, theirs = (
            estimate_face_near(load_networks(), each, expected, heads[frame, :2, 1].numpy(), 1.0).points
            for each in (render, photo)
        )
        between_eyes = np.linalg.norm(theirs[list(LEFT_EYE)].mean(0) - theirs[list(RIGHT_EYE)].mean(0))
        errors.append(float(np.linalg.norm(ours - theirs, axis=1).mean() / between_eyes))
    return errors


def contact_sheet(rig: nsf.Rig, size: int = 320) -> np.ndarray:
    """One picture for each of `SHEET`, in a row."""
    pictures, texture = [], None if rig.texture is None else rig.texture.float()
    for name, (part, turns, amounts) in SHEET.items():
        pose = rig.whole_poses(relaxed_pose()[None] * (part == "body"))[:, : CHARACTER[FINGERS[-1]] + 1]
        pose[0, -len(FINGERS) :] = torch.from_numpy(hand_pose(name if part == "hand" else "relaxed"))
        for joint, turn in turns.items():
            pose[0, CHARACTER.pair(joint)] = pose.new_tensor(turn) * pose.new_tensor([[1, 1, 1], [1, -1, -1]])
        vertices = rig.posed(pose, rig.joints[:1], expression(rig, amounts))[0]
        joint, reach = {"hand": ("left_hand", 0.11), "head": ("jaw", 0.13), "arm": ("left_forearm_twist2", 0.24)}.get(
            part, ("", 0)
        )
        centre = rig.joints[CHARACTER[joint]] + pose.new_tensor([0, 0.04 * (part == "head"), 0]) if joint else None
        bounds = None if centre is None else torch.stack([centre - reach, centre + reach])
        pictures.append(
            render_mesh(vertices, rig.faces, uv=rig.uv, texture=texture, yaw_deg=-20, size=size, bounds=bounds)
        )
    return np.hstack(pictures)


def cells(avatar: nsf.Avatar, rig: nsf.Rig, capture: Capture, views: Sequence[View]) -> list[str]:
    still, blink, opened = visible_areas(rig), visible_areas(rig, eyeBlinkLeft=1), visible_areas(rig, jawOpen=1)
    errors = [] if rig.texture is None else landmark_errors(avatar, rig, capture, views)
    eye, teeth = (
        f"{still[kind]:.0f} to {other[kind]:.0f}" for kind, other in ((Material.EYE, blink), (Material.TEETH, opened))
    )
    return [eye, teeth, f"{np.mean(errors):.1%} ({max(errors):.1%})" if errors else ""]


@torch.no_grad()
def run(cases: Path) -> None:
    table("Case", "Mesh", "Eye in a blink, mm²", "Teeth as the jaw opens, mm²", "Landmarks off (worst photo)")
    for folder in sorted(cases.glob("*/fit")):
        capture = nsf.open_capture(folder)
        avatar, views = nsf.fit_avatar(capture, device="cpu"), find_person(capture)
        rigs = {kind: avatar.rig(kind) for kind in (avatar.mesh, "256")}
        for kind, rig in rigs.items():
            row(folder.parent.name, kind, *cells(avatar, rig, capture, views))
        write_picture(
            np.vstack(list(map(contact_sheet, rigs.values()))), cases / "sheets" / f"{folder.parent.name}.png"
        )
