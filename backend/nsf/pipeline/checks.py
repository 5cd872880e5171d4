"""The fit against the recording: whether it failed, and which parts of the avatar are guesses."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nsf.body.model import Body
from nsf.body.skeleton import SMPL
from nsf.body.skinning import weight_on
from nsf.capture.landmarks.body import LANDMARK
from nsf.capture.recording import spread
from nsf.capture.view import View
from nsf.core.devices import constant, upload
from nsf.core.errors import NsfError
from nsf.registration.solver import Registration
from nsf.registration.terms.base import RobustScale
from nsf.registration.terms.keypoints import Keypoints2d
from nsf.tracking.track import Track

FRAMES = 24
STRAY = 0.08  # Metres between the avatar and the outline or a keypoint, which no hair, shoe or fold explains.
MOST_STRAY_OUTLINE = 0.2  # Of the outline: about a limb's share.
MOST_STRAY_POINTS = 0.1  # Of the depth. More is another body or a thing, and not a lost limb.
MOST_STRAY_JOINTS = 0.4  # Of the keypoints. The model itself gets up to a third wrong from behind.
SHORTEST, TALLEST = 0.7, 2.4  # Metres, from a toddler to the tallest people, with a hat.
LEGS = 0.36, 0.6  # The height of the hips, as a share of the stature, from a toddler to a runner in heels.
BROADEST = 0.3  # Between the shoulder joints, as a share of the stature. It is under a quarter at any age.
HALF_A_BODY = 1.2  # Metres from crown to crotch, at most.
SEATED = 0.65  # The cosine between the trunk and both thighs, under which nobody stands.
LEAST_SEEN = 0.4  # Of a part. A turn shows more even of the feet, with their soles.
LITTLE_SEEN = 0.7  # A full turn shows about nine tenths: the soles, crown and armpits stay hidden.
INSPECT = "See what was found with `nsf inspect`."
STAND_CLEAR = "Record one person who stands clear of others and of furniture, and holds nothing. "
PARTS = ("head", "arms", "hands", "legs", "feet")


def check_track(registration: Registration, track: Track) -> None:
    """Refuse a track in which even the usual frame is far from the depth."""
    if np.median(track.errors) > 0.02 + registration.observations.noise or np.median(track.outliers) > 0.2:
        cause = "What the capture shows does not fit a human body"
        frames, states = track.some(FRAMES)
        stray = (registration.residuals(frames, states, RobustScale(0.01))["icp"].errors > STRAY).float().mean(1)
        if (share := float(stray.median())) > MOST_STRAY_POINTS:
            cause += f": {share:.0%} of it is left over, as when the person touches somebody or something"
        raise _refusal(registration, f"{cause}.")


def check_avatar(surface: Body, registration: Registration, track: Track) -> None:
    """Refuse an avatar that agrees with the depth, as one upside down can, but not with the colour or with anatomy."""
    height, hips = torch.stack([surface.vertices[:, 1].max(), surface.joints[SMPL["left_hip"], 1]]).tolist()
    breadth = float(surface.joints[list(SMPL.pair("shoulder"))].diff(dim=0).norm())
    if height < HALF_A_BODY and breadth > BROADEST * height:
        cause = f"The depth shows only the upper part of a body: it is {height:.2f} m tall, with an adult's shoulders."
        raise _refusal(registration, cause, "Record it down to the feet, with colour if the trousers are black. ")
    if not (SHORTEST < height < TALLEST and LEGS[0] < hips / height < LEGS[1]):
        cause = f"The fit failed: it found a body {height:.2f} m tall with its hips at {hips:.2f} m."
        raise _refusal(registration, cause, "Check the intrinsics and the depth scale. ")
    if not (colored := [frame for frame in track.good if registration.observations.with_keypoints[frame]]):
        return
    frames = upload(spread(colored, FRAMES), track.states.device)
    in_color = registration.with_term(registration.settings.contour).with_term(registration.settings.keypoints)
    residuals = in_color.residuals(frames, track.states[frames], RobustScale(0.01))
    sure = (registration.observations.keypoints[frames, 2] > Keypoints2d.least_confidence).sum(1)
    joints = (residuals["keypoints"].errors.unflatten(1, (2, -1)).amax(1) > STRAY).sum(1) / sure.clamp(min=4)
    outline = (
        (residuals["contour"].errors > STRAY).float().mean(1) if any(registration.observations.outlined) else 0 * joints
    )
    joints, outline = torch.stack([joints.sort().values, outline.sort().values])[:, (len(frames) - 1) // 2].tolist()
    if outline > MOST_STRAY_OUTLINE:
        raise _refusal(registration, f"The fit failed: it leaves {outline:.0%} of the person's outline unexplained.")
    if joints > MOST_STRAY_JOINTS:
        raise _refusal(registration, f"The fit failed: {joints:.0%} of the joints are not where the colour shows them.")


def _refusal(registration: Registration, symptom: str, remedy: str = STAND_CLEAR) -> NsfError:
    """The `symptom` and its usual `remedy`, unless the colour shows the cause."""
    if _sits(registration.observations.views):
        cause = "The fit failed because the person sits, and cannot be told from the seat."
        return NsfError(cause, "Record them standing, from head to foot. ", INSPECT)
    return NsfError(symptom, remedy, INSPECT)


def _sits(views: Sequence[View]) -> bool:
    """Whether the thighs are raised in a third of the frames. From behind, a seat hides them."""
    joints = [[LANDMARK[f"{side}_{joint}"] for side in ("left", "right")] for joint in ("shoulder", "hip", "knee")]
    bones = [np.diff(view.keypoints.relative[joints].mean(1), axis=0) for view in views if view.keypoints]
    raised = [trunk @ thigh < SEATED * np.linalg.norm(trunk) * np.linalg.norm(thigh) for trunk, thigh in bones]
    return 3 * sum(raised) > len(raised)


def guessed_parts(registration: Registration, seen: Tensor) -> list[str]:
    """Lines for the report, given how well each surfel was `seen` (M,) by the depth."""
    weights, observations = registration.model.weights, registration.observations
    parts = torch.stack([weight_on(weights, SMPL.group(name)) for name in PARTS])
    shares = dict(zip(PARTS, (parts @ (seen > 0.25).float() / parts.sum(1)).tolist(), strict=True))
    # Without a turn, every part is half unseen, which has a line of its own.
    guessed = [name for name, share in shares.items() if share < LEAST_SEEN * max(shares.values())]
    top, bottom = (2 * sum(side) > len(observations) for side in zip(*observations.cut, strict=True))
    beyond = [name for name in guessed if (top and name == "head") or (bottom and name in ("legs", "feet"))]
    others = (1 - constant(tuple(float(name in guessed) for name in PARTS), seen.device) @ parts).clamp(min=0)
    lines = []
    if others @ (seen > 0.25).float() < LITTLE_SEEN * others.sum():
        lines.append("The body model fills in the sides that were not seen. A full turn gives a better avatar.")
    if beyond:
        lines.append(f"Guessed, being out of the picture: {', '.join(beyond)}. Stand further from the camera.")
    if rest := [name for name in guessed if name not in beyond]:
        source = "Shaped by the outline alone" if any(observations.outlined) else "Guessed"
        lines.append(
            f"{source}, for lack of depth: {', '.join(rest)}. Avoid black or shiny cloth, and hold the arms out."
        )
    return lines
