"""Accuracy, time and memory of default fits, for each CASES/NAME/{fit,unseen} with NAME/{fit,unseen}_truth.npz."""

import tempfile
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from benchmarks.measuring import command

import nsf
from nsf.evaluate import evaluate
from nsf.frames_file import load_truth


def unlearned(avatar: nsf.Avatar, keeps_volume: bool) -> nsf.Avatar:
    """The baselines: the fusion shape with the volume keys only, or alone."""
    still = replace(avatar, field=deepcopy(avatar.field))
    still.field.keeps_volume, still.field.drape = keeps_volume, None
    for part in still.field.decoder.basis[-1].parameters():
        part.zero_()
    return still


def run(cases: Path) -> None:
    print("| Case | Fitted: CD cm (worst) | NC | IoU | PSNR | Unseen: CD cm (worst) ", end="")
    print("| Volume keys only | Fusion shape alone | Fit s | GB |\n" + "|---" * 10 + "|")
    for case in sorted(truth.parent for truth in cases.glob("*/fit_truth.npz")):
        with tempfile.TemporaryDirectory() as folder:
            fit = command("fit", case / "fit", "-o", path := Path(folder, "me.nsf"))
            avatar = nsf.Avatar.load(path)
        seen = evaluate(nsf.reconstruct_capture(avatar, case / "fit"), load_truth(case / "fit_truth.npz"), 10)
        unseen, full, plain = (
            evaluate(
                nsf.reconstruct_capture(each, case / "unseen", pose_only=True),
                load_truth(case / "unseen_truth.npz"),
                10,
            )
            for each in (avatar, unlearned(avatar, True), unlearned(avatar, False))
        )
        psnr = "" if seen.psnr is None else f"{seen.psnr:.1f}"
        print(
            f"| {case.name} | {seen.cd_cm:.3f} ({seen.worst_cd_cm:.2f}) | {seen.nc:.3f} | {seen.iou:.3f} | {psnr} "
            f"| {unseen.cd_cm:.3f} ({unseen.worst_cd_cm:.2f}) | {full.cd_cm:.3f} | {plain.cd_cm:.3f} "
            f"| {fit.wall:.0f} | {fit.gigabytes:.1f} |",
            flush=True,
        )
