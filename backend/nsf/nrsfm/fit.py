"""From tracks or a video to a deforming mesh: the stages in order."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nsf.errors import NsfError
from nsf.nrsfm.cameras import view_spread
from nsf.nrsfm.flow import track_video
from nsf.nrsfm.gaps import fill_gaps
from nsf.nrsfm.model import DeformingMesh
from nsf.nrsfm.presets import default_shapes, keyed, paper_mesh, rigid_mesh
from nsf.nrsfm.reading import TRACK_SUFFIXES, read_tracks
from nsf.nrsfm.settings import PaperSettings
from nsf.nrsfm.subspace import Subspace, find_subspace
from nsf.nrsfm.surface import image_uv, triangulate
from nsf.nrsfm.tracks import Tracks, check_enough
from nsf.nrsfm.video import Box
from nsf.progress import SILENT, Progress

PRESETS = ("default", "paper", "rigid")
_LEAST_TURN = 3.0  # Degrees each way.
_DEEPEST = 6.0  # Times the object's size in the image.


def reconstruct_video(
    source: str | Path | Tracks,
    *,
    box: Box | None = None,
    mask: str | Path | np.ndarray | None = None,
    frames: range | None = None,
    reference: int | None = None,
    preset: str = "default",
    fixed_camera: bool = False,
    paper: PaperSettings | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> DeformingMesh:
    """`source` is `Tracks`, a track file, a video or a folder of images; `load_tracks` explains the next four.

    With `fixed_camera` the camera does not turn, and the shape keys hold all of the motion. Only the paper preset
    uses `paper` and `device`.
    """
    if preset not in PRESETS:
        raise NsfError(f"Unknown preset {preset!r}. Choose one of {', '.join(PRESETS)}.")
    share = 0.0 if is_tracked(source) else 0.5
    tracks = load_tracks(source, box, mask, frames, reference, progress=progress.part(0, share, "Tracking"))
    progress, seen = progress.part(share, 1), tracks.visible
    assert seen is not None
    check_enough(seen, tracks.name)
    filled = fill_gaps(tracks.positions, seen, progress.part(0, 0.1, "Filling gaps"))
    subspace = find_subspace(filled)
    if np.sqrt(np.square(subspace.views[..., 2]).mean()) < 3 * subspace.noise:
        raise _too_little_rotation(tracks)

    solving = progress.part(0.15, 0.95, "Solving for depth")
    if preset == "default":
        shapes, rotations, scales = default_shapes(subspace, solving)
        _check_depth(tracks, subspace, shapes, rotations)
        if fixed_camera:
            shapes, rotations = rotations @ shapes, np.tile(np.eye(3), (len(shapes), 1, 1))
        mesh = keyed(subspace, shapes, rotations, scales)
    else:
        mesh = rigid_mesh(subspace)
        _check_depth(tracks, subspace, (subspace.patterns @ mesh.mean).T / subspace.size, mesh.rotations)
        if preset == "paper":
            mesh = _facing(mesh, tracks.reference)
            mesh = paper_mesh(mesh, subspace, filled, tracks.reference, paper, fixed_camera, device, solving)
    progress.part(0.95, 1, "Meshing")(0)
    mesh = _surfaced(_facing(mesh, tracks.reference), tracks)
    progress.part(0.95, 1, "Meshing")(1)
    return replace(mesh, misfit=mesh.distance(tracks.positions, seen))


def load_tracks(
    source: str | Path | Tracks,
    box: Box | None = None,
    mask: str | Path | np.ndarray | None = None,
    frames: range | None = None,
    reference: int | None = None,
    order: str | None = None,
    progress: Progress = SILENT,
) -> Tracks:
    """Checked tracks of the `frames` (from 0; all by default) of any source.

    In a video the points start in the `box` (left, top, width and height in pixels) or the `mask` (bright on the
    object) of the `reference` frame, which is numbered like `frames` and is their first by default.
    """
    if not is_tracked(source):
        assert not isinstance(source, Tracks)
        return track_video(Path(source), box, mask, frames, reference, progress).checked()
    tracks = source.checked() if isinstance(source, Tracks) else read_tracks(source, order)
    if box is not None or mask is not None:
        raise NsfError(f"{tracks.name}: is tracked already. A box or a mask applies only to a video.")
    if frames is None and reference is None:
        return tracks
    count = len(tracks.positions)
    chosen = [frame for frame in range(count) if frames is None or frame in frames]
    if reference is None and tracks.image is not None:
        reference = tracks.reference
    if not chosen or (reference is not None and reference not in chosen):
        raise NsfError(f"{tracks.name}: has frames 0 to {count - 1}. Choose a range of them that holds the reference.")
    assert tracks.visible is not None
    place = 0 if reference is None else chosen.index(reference)
    return replace(tracks, positions=tracks.positions[chosen], visible=tracks.visible[chosen], reference=place)


def is_tracked(source: str | Path | Tracks) -> bool:
    return isinstance(source, Tracks) or Path(source).suffix.lower() in TRACK_SUFFIXES


def _too_little_rotation(tracks: Tracks) -> NsfError:
    return NsfError(
        f"{tracks.name}: too little rotation to tell depth, or the object is flat. "
        "Let it turn, or move the camera round it, by 15 degrees or more each way."
    )


def _check_depth(tracks: Tracks, subspace: Subspace, shapes: np.ndarray, rotations: np.ndarray) -> None:
    depth = np.linalg.norm(rotations[:, 2:] @ shapes) / np.linalg.norm(subspace.views)
    if not (view_spread(rotations) >= _LEAST_TURN and depth < _DEEPEST):
        raise _too_little_rotation(tracks)


def _facing(mesh: DeformingMesh, reference: int) -> DeformingMesh:
    """In the reference camera's axes and scale, and the twin that bulges towards that camera, as most things do."""
    turn, scale = mesh.rotations[reference], mesh.scales[reference]
    to_reference = (scale * turn.T).astype(np.float32)
    mean, keys = mesh.mean @ to_reference, mesh.keys @ to_reference
    mesh = replace(mesh, mean=mean, keys=keys, rotations=mesh.rotations @ turn.T, scales=mesh.scales / scale)
    across = mean[:, :2].astype(float)
    design = np.column_stack(
        [np.square(across).sum(1) / np.abs(across).max(), across, np.full(len(mean), across.std())]
    )
    return mesh if np.linalg.lstsq(design, mean[:, 2], rcond=None)[0][0] >= 0 else mesh.flipped()


def _surfaced(mesh: DeformingMesh, tracks: Tracks) -> DeformingMesh:
    assert tracks.visible is not None
    reference, faces = tracks.reference, tracks.faces
    shape = mesh.decode(mesh.codes[reference])
    if faces is None:
        known = np.flatnonzero(tracks.visible.sum(0) >= 3).astype(np.int32)
        faces = known[triangulate(shape[known, :2], shape[known])]
    uv = None if tracks.image is None else image_uv(shape[:, :2] + mesh.centres[reference], faces, tracks.image)
    return replace(mesh, faces=faces.astype(np.int32), uv=uv, texture=tracks.image, fps=tracks.fps)
