"""Whether a capture shows the person that an avatar was fitted to, in the same clothes."""

import cv2
import torch
from torch import Tensor
from torch.nn.functional import pad

from nsf.avatar.avatar import Avatar
from nsf.body.layers import on_sheet
from nsf.capture.photos import aligned_photo
from nsf.capture.recording import Capture
from nsf.core.devices import upload
from nsf.core.errors import NsfError
from nsf.geometry.nearest import nearest_points
from nsf.geometry.pixels import sample_image, sample_texture
from nsf.pipeline.checks import LITTLE_SEEN
from nsf.registration.correspondence import dot, take
from nsf.registration.solver import Registration
from nsf.registration.surfels import Surfels
from nsf.registration.terms.base import Posed, RobustScale, Rows
from nsf.registration.terms.icp import Icp
from nsf.tracking.track import Track

FRAMES = 24
MISFIT = 0.003  # Metres by which new folds leave the same clothes off, beyond what the fit or the noise left.
BIAS = 0.003  # Metres. Folds come and go, so they average to less than this. Another body does not.
OTHER_COLOR = 0.8  # As a logarithm. A room's light changes a colour by less, once its exposure is taken out.
OTHER_SHARE = 0.25  # Of the surface in another colour: more than a lost limb, and less than a garment.


def check_identity(avatar: Avatar, capture: Capture, registration: Registration, track: Track) -> None:
    """The model's surfels must be vertices of the avatar's surface, and `track` its poses in the capture."""
    surfels, observations, (frames, states) = registration.model.surfels, registration.observations, track.some(FRAMES)
    posed = registration.posed(frames, states, RobustScale(0.01, 1536))
    rows = Icp().rows(posed)
    heights = (rows.errors * dot(rows.directions, take(posed.normals, rows.owners))).clamp(-0.03, 0.03)
    # A skirt hangs another way in every motion, so it says nothing of who wears it.
    tight = ~on_sheet(avatar.surface)[surfels.chosen]
    bias = float(_local_means((heights * tight[rows.owners]).view(-1, 1), rows.owners.flatten(), surfels).abs().mean())
    error = float(rows.errors[tight[rows.owners]].median())
    # What the fit never saw was guessed, and may be off for the same person too.
    doubt = 1 + 4 * max(0.0, LITTLE_SEEN + 0.1 - avatar.report.coverage)
    misfit = error - max(avatar.report.depth_error, observations.noise)
    share = _other_colors(avatar, capture, posed, rows)
    if share > OTHER_SHARE * doubt:
        cause = f"{share:.0%} of what it shows has another colour"
    elif misfit > MISFIT * doubt and bias > BIAS * doubt:
        cause = f"the surface is {1000 * error:.0f} mm off in every pose"
    else:
        return
    raise NsfError(
        f"shows somebody else than the avatar, or other clothes: {cause}.",
        "Give a capture of the same person, or make an avatar of this one with `nsf fit`.",
        file=capture.path,
    )


def _other_colors(avatar: Avatar, capture: Capture, posed: Posed, rows: Rows) -> float:
    """The share of the seen points around which the colour is not the texture's. It is 0 without both."""
    if avatar.uv is None or avatar.texture is None or not capture.has_color:
        return 0.0
    mesh, surfels, views = avatar.finest, posed.model.surfels, posed.observations.views
    places = avatar.uv.new_zeros(len(mesh.vertices), 2).index_put_((mesh.faces,), avatar.uv)
    nearest = nearest_points(avatar.surface.vertices[surfels.chosen], mesh.vertices)[:, 0]
    own, owners, pairs = sample_texture(avatar.texture, places[nearest]), [], []
    for row, frame in list(enumerate(posed.frames.tolist()))[::4]:
        if (photo := aligned_photo(capture, views[frame])) is not None:
            small = cv2.resize(photo, (capture.camera.width, capture.camera.height), interpolation=cv2.INTER_AREA)
            seen = sample_image(
                upload(small, own.device, own.dtype), capture.camera.project(posed.seen[row, :3].T)[:, :2]
            )
            owners.append(rows.owners[row])
            pairs.append(torch.cat([seen, own[rows.owners[row]]], 1))
    if not pairs:
        return 0.0
    # Averaged first, so that a print that has shifted still agrees.
    seen, painted = (_local_means(torch.cat(pairs), torch.cat(owners), surfels) + 20).log().split(3, 1)
    changes = seen - painted
    return float(((changes - changes.median(0).values).abs().amax(1) > OTHER_COLOR).float().mean())


def _local_means(values: Tensor, owners: Tensor, surfels: Surfels) -> Tensor:
    """For each of `values` (N, C), the mean of all whose `owners` (N,) lie around its own."""
    sums = values.new_zeros(len(surfels), values.shape[1] + 1).index_add_(0, owners, pad(values, (0, 1), value=1.0))
    sums = surfels.blurred(sums, 4)[owners]
    return sums[:, :-1] / sums[:, -1:]
