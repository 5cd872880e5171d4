"""Frame-to-frame tracking. Stretches of a capture that do not depend on each other advance together, as one batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from statistics import median

import torch
from torch import Tensor

from nsf.core.devices import constant, one_thread
from nsf.core.progress import Progress
from nsf.registration.spheres import IN_LIMBS, LIMBS
from nsf.registration.state import difference, limits, moved
from nsf.registration.terms.priors import MotionPrior
from nsf.tracking.hypotheses import Hypotheses, Search
from nsf.tracking.initialise import initialise
from nsf.tracking.limbs import limb_masks
from nsf.tracking.track import Track

MOMENTUM = 0.85  # The share of its velocity that a pose is predicted to keep from frame to frame.
FASTEST = 0.25  # Radians and metres in a frame, past which a velocity is taken for an error.


@dataclass
class Stretch:
    """Frames to be followed in order, from the one before them."""

    frames: range
    moving: bool = False
    """Whether the two frames before them give a velocity."""
    stride: int = 0
    """Frames to try at once. Below 2, they go singly."""

    def run(self, discontinuities: Sequence[bool]) -> list[int]:
        """The next frames that may go at once. A single one is a step, and no run."""
        ahead, back = self.frames[: max(self.stride, 0)], max(-self.frames.step, 0)
        run = list(takewhile(lambda frame: not discontinuities[frame + back], ahead))
        return run if len(run) > 1 else []


def doubtful_stretches(search: Search, track: Track, turn: int) -> list[Stretch]:
    """Around stills and frames with a lost limb or a high cost, backwards in an even `turn` and else forwards."""
    found = search.settle(torch.arange(len(track.states), device=track.states.device), track.states, None, ())
    settings, lost, costs = search.settings, found.lost_rows.amax(1), found.costs / found.costs.median()
    guided, step = search.registration.guided, 1 if turn % 2 else -1
    most = settings.most_doubtful_with_keypoints // 2**turn if guided else settings.most_doubtful
    doubts = torch.maximum(lost / (settings.lost_rows - 2.5), costs / settings.doubtful_cost)
    worst = doubts.topk(min(most, len(doubts)))
    poor = torch.zeros_like(doubts, dtype=torch.bool).scatter_(0, worst.indices, worst.values > 1).tolist()
    order, stretches = range(len(poor))[::step], []
    for doubtful, group in groupby(
        order[1:], lambda frame: track.discontinuities[frame] or any(poor[max(frame - 2, 0) : frame + 3])
    ):
        if doubtful and (frames := list(group)):
            stretches.append(Stretch(range(frames[0], frames[-1] + step, step), moving=frames[0] != order[1]))
    return stretches


@dataclass
class FrameTracker:
    search: Search
    states: Tensor
    """(T, 25, 3), which are updated."""
    known: Sequence[bool]
    """The frames whose present state competes with the new one."""
    discontinuities: Sequence[bool]
    costs: list[float] = field(default_factory=list)

    def follow(self, stretches: Sequence[Stretch], progress: Progress) -> None:
        total, longest = sum(len(each.frames) for each in stretches), self.search.settings.stride
        with one_thread():
            while stretches := [each for each in stretches if each.frames]:
                progress(1 - sum(len(each.frames) for each in stretches) / total)
                usual = median(self.costs[-30:]) if len(self.costs) > 3 else math.inf
                runs = [each.run(self.discontinuities) for each in stretches]
                counts = self._run(stretches, runs, usual) if any(runs) else [0] * len(runs)
                if singles := [each for each, count in zip(stretches, counts, strict=True) if not count]:
                    self._step(singles, usual)
                for each, run, count in zip(stretches, runs, counts, strict=True):
                    if count:
                        each.stride = min(2 * each.stride, longest) if count == len(run) else 1
                    else:  # A run that fails at once is wasted, so the next few frames go singly.
                        each.stride = -2 if run else min(each.stride + 1, longest)
                    each.frames, each.moving = each.frames[count or 1 :], True

    def _motion(self, stretches: Sequence[Stretch]) -> tuple[Tensor, Tensor]:
        """The state before each stretch, and its velocity."""
        pairs = []
        for each in stretches:
            before, earlier = (each.frames[0] - lag * each.frames.step for lag in (1, 2))
            pairs.append(
                (before, earlier if each.moving and not self.discontinuities[max(before, earlier)] else before)
            )
        last, earlier_states = self.states[self.search.upload(pairs)].unbind(1)
        return last, difference(last, earlier_states).clamp(-FASTEST, FASTEST)

    def _run(self, stretches: Sequence[Stretch], runs: list[list[int]], usual: float) -> list[int]:
        """Align all of each run at once to where the motion points. Keeps, and counts, the frames before any doubt."""
        search, settings, centres = self.search, self.search.settings, self.search.registration.model.sphere_centres
        rows = [(owner, ahead, frame) for owner, run in enumerate(runs) for ahead, frame in enumerate(run, 1)]
        (owners, ahead, frames), (last, velocity) = search.upload(rows).unbind(1), self._motion(stretches)
        travel = MOMENTUM * (1 - MOMENTUM ** ahead[:, None, None]) / (1 - MOMENTUM)
        starts = moved(last[owners], travel * velocity[owners])
        prior = MotionPrior(starts, _step_sigmas(last.device) * ahead[:, None, None].sqrt())
        found = search.settle(frames, starts, prior, (3, 2, 1.5, 1, 1))
        now, rivals, origins = centres(torch.cat([found.states, self.states[frames], last[owners]])).split(len(rows))
        steps = now - now.roll(1, 0).where(ahead[:, None, None] > 1, origins)
        swerves, gaps = torch.stack([steps - steps.roll(1, 0), now - rivals]).norm(dim=2).amax(2)
        doubts = (found.costs > 1.5 * usual) | (found.lost_rows.amax(1) >= settings.lost_rows)
        doubts |= (ahead > 1) & (swerves > settings.swerve)
        doubts |= search.upload([self.known[frame] for *_, frame in rows]) & (gaps > settings.apart)
        costs, counts, kept = found.costs.masked_fill(doubts, torch.inf).tolist(), [0] * len(runs), []
        for row, (owner, place, _) in enumerate(rows):
            if counts[owner] == place - 1 and costs[row] < math.inf:
                counts[owner] = place
                kept.append(row)
        if kept:
            self._keep(found[search.upload(kept)], [costs[row] for row in kept])
        return counts

    def _step(self, stretches: Sequence[Stretch], usual: float) -> None:
        """The next frame of each stretch, with every care. Frames have been costing `usual`."""
        search = self.search

        def is_still(stretch: Stretch) -> bool:
            return self.discontinuities[max(stretch.frames[0], stretch.frames[0] - stretch.frames.step)]

        stretches = sorted(stretches, key=is_still)
        groups = [
            (self._from_still if still else self._from_video)(list(each))
            for still, each in groupby(stretches, is_still)
        ]
        found = Hypotheses.joined([each for each, _ in groups])
        prior = MotionPrior(*map(torch.cat, zip(*((each.states, each.sigmas) for _, each in groups), strict=True)))
        if any(known := [self.known[each.frames[0]] for each in stretches]):
            found = self._cross(found, search.upload(known), prior)
        found = search.repair(found, prior)
        costs = found.costs.tolist()
        if hopeless := [row for row, cost in enumerate(costs) if cost > 2 * usual]:
            rows, kept = search.upload(hopeless), search.settings.rival_headings
            afresh = initialise(search, found.frames[rows], kept)[::kept]
            afresh = search.settle(afresh.frames, afresh.states, prior[rows], (1,))
            found = found.with_rows(rows, found[rows].or_better(afresh))
            costs = found.costs.tolist()
        self._keep(found, costs)

    def _from_video(self, stretches: Sequence[Stretch]) -> tuple[Hypotheses, MotionPrior]:
        frames, (last, velocity) = self.search.upload([each.frames[0] for each in stretches]), self._motion(stretches)
        prior = MotionPrior(moved(last, 0.7 * velocity), _step_sigmas(last.device).expand_as(last))
        return self.search.settle(frames, prior.states, prior, (3, 2, 1.5, 1, 1)), prior

    def _from_still(self, stretches: Sequence[Stretch], turns: int = 9) -> tuple[Hypotheses, MotionPrior]:
        """From the last pose, moved to the frame's points and turned by every angle that can lie between two stills."""
        search, model, observations = self.search, self.search.registration.model, self.search.registration.observations
        frames, last = search.upload([each.frames[0] for each in stretches]), self._motion(stretches)[0]
        sigmas, rows = _step_sigmas(last.device), search.upload(sorted(list(range(len(last))) * turns))
        prior = MotionPrior(last, torch.cat([10 * sigmas[:2], 1.5 * sigmas[2:]]).expand_as(last))
        steps, angles = torch.zeros_like(last[rows]), torch.linspace(-1.6, 1.6, turns, device=last.device)
        steps[:, 1] = angles.repeat(len(last))[:, None] * observations.ups()[frames[rows]]
        starts = moved(last[rows], steps)
        positions, normals, _ = model.pose(model.bones(starts))
        shown = (normals[:, 2:] < 0).float()
        starts[:, 0] += observations.points[frames, :3].mean(2)[rows] - (positions * shown).sum(2) / shown.sum(2)
        return search.settle(frames[rows], starts, prior[rows], (5, 4, 3, 2, 2, 1.5, 1, 1)).best_of(turns), prior

    def _cross(self, found: Hypotheses, known: Tensor, prior: MotionPrior) -> Hypotheses:
        """The best mixture, limb by limb, of what was `found` and the states of its `known` (B,) frames."""
        search, centres = self.search, self.search.registration.model.sphere_centres
        gaps = (centres(found.states) - centres(self.states[found.frames])).norm(dim=1)[:, :IN_LIMBS]
        rivalry = ((gaps.unflatten(1, (len(LIMBS), -1)).amax(2) > search.settings.apart) & known[:, None]).cpu()
        if not rivalry.any():
            return found
        rows, rivalry = search.upload(rivalry.any(1).nonzero()[:, 0]), rivalry[rivalry.any(1)]
        new, prior = found[rows], prior[rows]
        old = search.settle(new.frames, self.states[new.frames], prior, (1.5, 1))
        base = new.or_better(old)
        donors = new.states.where((base.costs == old.costs)[:, None, None], old.states)
        owners, limbs = search.upload(rivalry.nonzero()).unbind(1)
        starts = donors[owners].where(limb_masks(donors.device)[limbs], base.states[owners])
        return found.with_rows(rows, search.try_limbs(base, rivalry, starts[:, None], prior))

    def _keep(self, found: Hypotheses, costs: list[float]) -> None:
        self.states[found.frames] = found.states
        self.costs += costs


def _step_sigmas(device: torch.device) -> Tensor:
    """(25, 3): how far a frame of video is from where the last two pointed. For a joint, a quarter of its sigma."""
    return torch.cat([constant(((0.03,) * 3, (0.08,) * 3), device), limits(device)[1, 2:].clamp(min=0.1) / 4])
