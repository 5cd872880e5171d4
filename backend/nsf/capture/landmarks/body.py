"""BlazePose: where the people in an image are, and one person's 33 landmarks and coarse mask."""

from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np
from scipy.special import expit

from nsf.capture.landmarks.networks import Crop, Networks

_PAIRS = ("shoulder", "elbow", "wrist", "pinky", "index", "thumb", "hip", "knee", "ankle", "heel", "toe")
NAMES = (
    "nose",
    *(f"{side}_{part}" for side in ("left", "right") for part in ("eye_inner", "eye", "eye_outer")),
    *(f"{side}_{part}" for part in ("ear", "mouth", *_PAIRS) for side in ("left", "right")),
)
"""Left and right are the person's own."""
LANDMARK = {name: index for index, name in enumerate(NAMES)}
MIRROR = [LANDMARK[n.replace("left", "right") if "left" in n else n.replace("right", "left")] for n in NAMES]
TRUNK = [LANDMARK[name] for name in ("left_shoulder", "right_shoulder", "right_hip", "left_hip")]
_CHAINS = (("ear", "shoulder", "elbow", "wrist", "index"), ("shoulder", "hip", "knee", "ankle", "heel", "toe"))
BONES = [
    *((LANDMARK[f"{side}_{a}"], LANDMARK[f"{side}_{b}"]) for side in ("left", "right") for chain in _CHAINS
      for a, b in pairwise(chain)),
    *((LANDMARK[f"left_{part}"], LANDMARK[f"right_{part}"]) for part in ("ear", "shoulder", "hip")),
]  # fmt: skip

SIZE, DETECTOR_SIZE = 256, 224
PADDING = 1.25  # The model was trained on crops this much larger than the circle round the body.
TIGHTER = 0.9  # A crop this much smaller still holds them.
OUTSIDE = -12.0  # The mask's logit beyond the crop.


@dataclass(frozen=True)
class BodyEstimate:
    """In the pixels of the image that was given."""

    points: np.ndarray
    """(33, 2)."""
    visibility: np.ndarray
    """(33,) the probability that each is in the image and not hidden."""
    metric: np.ndarray
    """(33, 3) metres from the middle of the hips, for a person of usual size: x right, y down, z away."""
    presence: float
    """The probability that the crop holds a person."""
    crop: Crop
    logits: np.ndarray
    """(256, 256) over `crop`: above 0 on the person."""
    next_crop: Crop
    """The crop that suits this pose, for a second look or the next frame."""

    def mask_logits(self, to_window: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The mask in a window of `shape`, whose pixels `to_window` (2, 3) makes from the image's."""
        warp = to_window @ np.vstack([self.crop.to_image(SIZE), (0, 0, 1)])
        return cv2.warpAffine(self.logits, warp, shape[1::-1], borderValue=(OUTSIDE,))

    @property
    def vagueness(self) -> float:
        """The area of the mask that could go either way, over the person's. Presence is high even where this is."""
        return np.count_nonzero(np.abs(self.logits) < 2) / (np.count_nonzero(self.logits > 0) + 1)

    def is_cut_off(self) -> bool:
        """Whether the mask runs into the border of the crop."""
        inside = self.logits > 0
        return np.count_nonzero(inside) - np.count_nonzero(inside[6:-6, 6:-6]) > 20

    def mask_corners(self) -> np.ndarray:
        """(N, 2) points in the image whose hull holds the mask."""
        outlines = cv2.findContours((self.logits > 0).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        return self.crop.place(np.vstack(outlines)[:, 0] + 0.5, SIZE) if outlines else self.crop.centre[None]


def estimate_body(networks: Networks, image: np.ndarray, crop: Crop) -> BodyEstimate:
    """The person whose hips are at the middle of `crop`."""
    raw, presence, logits, heatmaps, metric = networks.run("pose_landmark_full", crop.cut(image, SIZE))
    raw = raw.reshape(-1, 5)
    points = crop.place(_sharpened(raw[:, :2], heatmaps), SIZE)
    body = slice(len(NAMES))  # Six more points follow, of which the first two span the next crop.
    metric = metric.reshape(-1, 3)[body]
    metric[:, :2] = metric[:, :2] @ crop.axes.T
    visibility, following = expit(raw[body, 3:]).min(1), _circle_crop(*points[body.stop :][:2])
    logits = logits[..., 0].clip(OUTSIDE, -OUTSIDE)
    return BodyEstimate(points[body], visibility, metric, float(presence[0]), crop, logits, following)


def settle_body(networks: Networks, image: np.ndarray, crop: Crop, looks: int = 3) -> BodyEstimate:
    """`estimate_body` from a rough crop, repeated until the crop suits the pose that it shows."""
    for _ in range(looks):
        body = estimate_body(networks, image, crop)
        wanted = body.next_crop
        if body.is_cut_off():  # The model squeezes a whole skeleton into whatever it is shown.
            wanted = replace(wanted, side=max(wanted.side, 1.3 * crop.side))
        turned = abs(np.angle(np.exp(1j * (wanted.angle - crop.angle))))
        if body.presence < 0.02 or (wanted.is_near(crop) and turned < 0.4):
            break
        crop = wanted
    return body


def with_mean_mask(networks: Networks, image: np.ndarray, body: BodyEstimate) -> BodyEstimate:
    """With the mean of four masks, of a tighter crop and of mirror images too, whose errors partly cancel."""
    looks = [body.logits]
    for zoom, way in ((1.0, -1), (TIGHTER, 1), (TIGHTER, -1)):
        patch = replace(body.crop, side=zoom * body.crop.side).cut(image, SIZE)[:, ::way]
        logits = networks.run("pose_landmark_full", patch)[2][:, ::way, 0].clip(OUTSIDE, -OUTSIDE)
        warp = cv2.getRotationMatrix2D(((SIZE - 1) / 2,) * 2, 0, zoom)
        looks.append(cv2.warpAffine(logits, warp, (SIZE, SIZE), body.logits.copy(), borderMode=cv2.BORDER_TRANSPARENT))
    return replace(body, logits=np.mean(looks, 0))


def detect_people(networks: Networks, image: np.ndarray, region: Crop | None = None, least: float = 0.3) -> list[Crop]:
    """A crop for each person in the image or a `region` of it whose score is above `least`, the surest first."""
    region = region or Crop((np.array(image.shape[1::-1]) - 1) / 2, max(image.shape[:2]))
    boxes, scores = networks.run("pose_detection", region.cut(image, DETECTOR_SIZE), low=-1.0)
    scores = expit(scores[:, 0])
    kept = np.flatnonzero(scores > least)
    boxes, scores = boxes[kept].reshape(-1, 6, 2), scores[kept]
    faces, sizes = boxes[:, 0] + _ANCHORS[kept], boxes[:, 1, 0]
    crops = []
    while scores.any():  # Weighted non-maximum suppression, by the face.
        best = scores.argmax()
        same = np.linalg.norm(faces - faces[best], axis=1) <= 0.6 * abs(sizes[best])
        ends = np.average(boxes[:, 2:4] + _ANCHORS[kept, None], 0, scores * same)
        crops.append(_circle_crop(*region.place(ends, DETECTOR_SIZE)))
        scores = scores * ~same
    return crops


def _circle_crop(hips: np.ndarray, rim: np.ndarray) -> Crop:
    """`rim` lies above the head, on the circle about the hips that holds the whole body."""
    return Crop.along(hips, rim - hips, max(2 * PADDING * float(np.linalg.norm(rim - hips)), 8.0))


def _sharpened(points: np.ndarray, heatmaps: np.ndarray) -> np.ndarray:
    """Each regressed point, moved to the centroid of its heatmap's 7 x 7 cells around it if that holds a peak."""
    cell, near = SIZE / len(heatmaps), np.arange(-3, 4)
    columns, rows = ((points[:, axis, None] / cell).astype(int) + near for axis in (0, 1))
    inside = ((rows >= 0) & (rows < len(heatmaps)))[:, :, None] & ((columns >= 0) & (columns < len(heatmaps)))[:, None]
    last, each = len(heatmaps) - 1, np.arange(len(points))[:, None, None]
    heat = expit(heatmaps[rows.clip(0, last)[:, :, None], columns.clip(0, last)[:, None], each]) * inside
    centroids = np.column_stack([(heat.sum(1) * columns).sum(1), (heat.sum(2) * rows).sum(1)])
    return np.where(heat.max((1, 2))[:, None] > 0.5, cell * centroids / (heat.sum((1, 2))[:, None] + 1e-9), points)


def _anchors(stride: int, each: int) -> np.ndarray:
    rows, columns = np.indices((DETECTOR_SIZE // stride,) * 2).reshape(2, -1)
    return (np.column_stack([columns, rows]) + 0.5).repeat(each, 0) * stride


_ANCHORS = np.vstack([_anchors(8, 2), _anchors(16, 2), _anchors(32, 6)])
