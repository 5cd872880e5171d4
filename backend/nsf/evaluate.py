"""The NSF paper's measures of a reconstruction against ground truth, and a picture of where it is wrong."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nsf.core.devices import shared_out
from nsf.core.errors import NsfError
from nsf.core.progress import SILENT, Progress
from nsf.export.preview import render_mesh, side_by_side
from nsf.frames_file import Frames
from nsf.geometry.mesh import face_areas, interpolate
from nsf.geometry.nearest import nearest_points
from nsf.geometry.pixels import texel_places, write_picture
from nsf.geometry.raster import crossings

SAMPLES = 200_000  # The paper's. Their spacing alone gives a perfect surface of a person about 0.18 cm.
_LATTICE_POINTS = 1_000_000
_GAINS = (0.8, 1.25)  # How bright the room was cannot be known, so one gain within these limits is forgiven.
_WORST_SHOWN_CM = 2.0


@dataclass(frozen=True)
class Scores:
    """Means over the scored frames."""

    cd_cm: float
    """Root-mean-square Chamfer distance, both ways."""
    nc: float
    """Normal consistency, signed."""
    iou: float
    psnr: float | None
    """Of colour against the nearest true point, in dB. None unless both have a texture."""
    worst_cd_cm: float
    worst_frame: int


@dataclass(frozen=True)
class _Samples:
    points: Tensor
    normals: Tensor
    colors: Tensor | None


def evaluate(found: Frames, truth: Frames, every: int = 10, progress: Progress = SILENT) -> Scores:
    """Score the middle frame of each `every`, with no alignment. Both are in metres, in one frame of reference."""
    count = len(truth.vertices)
    if len(found.vertices) != count:
        raise NsfError(
            f"There are {len(found.vertices)} frames, and {count} in the truth.", "Reconstruct the whole capture."
        )
    if every < 1:
        raise NsfError(f"Cannot score one frame in every {every}.", "Give 1 or more.")
    scored = range(min(every, count) // 2, count, every)
    table = np.array(shared_out(partial(_score_frame, found, truth), scored, progress=progress))
    cd_cm, nc, iou, psnr = table.mean(0).tolist()
    return Scores(
        cd_cm, nc, iou, None if np.isnan(psnr) else psnr, float(table[:, 0].max()), scored[table[:, 0].argmax()]
    )


def _score_frame(found: Frames, truth: Frames, frame: int) -> tuple[float, float, float, float]:
    random = np.random.default_rng(frame)
    x, y = _sample(found, frame, random), _sample(truth, frame, random)
    to_y, to_x = nearest_points(x.points, y.points)[:, 0], nearest_points(y.points, x.points)[:, 0]
    squared = consistency = 0.0
    for one, other, nearest in ((x, y, to_y), (y, x, to_x)):
        squared += float((one.points - other.points.index_select(0, nearest)).square().sum()) / (2 * SAMPLES)
        consistency += float((one.normals * other.normals.index_select(0, nearest)).sum()) / (2 * SAMPLES)
    low, high = y.points.aminmax(dim=0)
    a, b = (inside_lattice(*_mesh(each, frame), low, high) for each in (found, truth))
    psnr = np.nan
    if x.colors is not None and y.colors is not None:
        guess = x.colors.index_select(0, to_x)
        gain = ((guess * y.colors).sum() / guess.square().sum().clamp(min=1e-9)).clamp(*_GAINS)
        psnr = float(-10 * (gain * guess - y.colors).square().mean().clamp(min=1e-10).log10())
    return 100 * squared**0.5, consistency, int((a & b).count_nonzero()) / max(int((a | b).count_nonzero()), 1), psnr


def _mesh(frames: Frames, frame: int) -> tuple[Tensor, Tensor]:
    faces = frames.faces if frames.faces.ndim == 2 else frames.faces[frame]
    return torch.from_numpy(frames.vertices[frame].astype(np.float32)), torch.from_numpy(faces.astype(np.int64))


def _sample(frames: Frames, frame: int, random: np.random.Generator) -> _Samples:
    """Independent points, uniform by area. They come in the order of the faces, which speeds up searching."""
    vertices, faces = _mesh(frames, frame)
    normals = face_areas(vertices, faces)
    areas = normals.norm(dim=1).double().numpy() * (1 if frames.outer is None else frames.outer > 0)
    if not 0 < areas.sum() < np.inf:
        raise NsfError(
            f"Frame {frame} has no surface to measure.", "Give meshes in metres, with faces that have an area."
        )
    face = torch.from_numpy(
        np.searchsorted(areas.cumsum() / areas.cumsum()[-1], np.sort(random.random(SAMPLES)), "right")
    )
    weights = normalize(torch.from_numpy(random.standard_exponential((SAMPLES, 3), np.float32)), p=1)
    colors = None
    if frames.uv is not None and frames.texture is not None:
        uv = (weights[..., None] * torch.from_numpy(frames.uv).index_select(0, face)).sum(1)
        height, width = frames.texture.shape[:2]
        x, y = texel_places(uv, height, width).round().long().numpy().T
        colors = torch.from_numpy(frames.texture[y.clip(0, height - 1), x.clip(0, width - 1)]) / 255
    points = interpolate(vertices, faces.index_select(0, face), weights)
    return _Samples(points, normalize(normals, eps=1e-30).index_select(0, face), colors)


def inside_lattice(vertices: Tensor, faces: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Which points (X, Y, Z) of a regular lattice that fills the box from `low` to `high` are inside the mesh.

    The winding number is the mean, over all rays from a point, of the signed count of faces that the ray crosses.
    Six rays estimate it well enough that holes and overlapping layers, as scans have them, do no harm.
    """
    spans = (high - low).clamp(min=float((high - low).max()) / 200).double()
    counts = (spans / (spans.prod() / _LATTICE_POINTS) ** (1 / 3)).ceil().long()
    # Off the cells' centres by an odd amount, so that no ray runs exactly through an edge of a regular mesh.
    places = (vertices - low) / spans * counts - spans.new_tensor([0.4987, 0.5023, 0.5009])
    votes = torch.zeros(counts.tolist(), dtype=torch.int16, device=vertices.device)
    for shift in range(3):
        order = [(axis + shift) % 3 for axis in range(3)]
        below = crossings(places[:, order], faces, counts[order].tolist()).cumsum(2, dtype=torch.int16)
        votes.permute(order).add_(below[..., -1:] - 2 * below[..., :-1])
    return votes > 3


def write_error_picture(found: Frames, truth: Frames, frame: int, path: str | Path, size: int = 640) -> None:
    """Save `error_picture` as a PNG."""
    write_picture(error_picture(found, truth, frame, size), Path(path))


def error_picture(found: Frames, truth: Frames, frame: int, size: int = 640) -> np.ndarray:
    """Both surfaces in one frame, from front and side, each coloured by its distance to the other. RGB uint8."""
    random, pictures, labels = np.random.default_rng(frame), [], []
    x, y = _sample(found, frame, random), _sample(truth, frame, random)
    scale = cv2.applyColorMap(np.linspace(20, 245, 256).astype(np.uint8)[None], cv2.COLORMAP_TURBO)[0, :, ::-1]
    upright = x.points.new_tensor([1, -1, -1])
    bounds = torch.stack((y.points * upright).aminmax(dim=0))
    for name, frames, other in (("result", found, y.points), ("truth", truth, x.points)):
        vertices, faces = _mesh(frames, frame)
        error_cm = 100 * (vertices - other[nearest_points(vertices, other)[:, 0]]).norm(dim=1)
        colors = scale[(255 * error_cm / _WORST_SHOWN_CM).clamp(max=255).long().numpy()]
        for side, yaw in (("front", 0), ("side", -90)):
            pictures.append(
                render_mesh(vertices * upright, faces, colors=colors, yaw_deg=yaw, size=size, bounds=bounds)
            )
            labels.append(f"{name}, {side}")
    row = side_by_side(pictures)
    width = row.shape[1]
    picture = cv2.copyMakeBorder(row, 0, 64, 0, 0, cv2.BORDER_CONSTANT, value=row[0, 0].tolist())
    picture[-26:-14, width // 3 : 2 * (width // 3)] = scale[np.linspace(0, 255, width // 3).astype(int)]
    texts = [(label, (index + 0.5) * width / 4 - 45, size + 12) for index, label in enumerate(labels)]
    texts += [
        (f"frame {frame}:  0", width / 3 - 120, size + 49),
        (f"{_WORST_SHOWN_CM:g} cm", 2 * width / 3 + 8, size + 49),
    ]
    for text, left, bottom in texts:
        cv2.putText(picture, text, (int(left), bottom), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (40, 40, 40), 1, cv2.LINE_AA)
    return picture
