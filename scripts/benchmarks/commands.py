"""Every `nsf` command as a whole process, on a small and a large input. It reads nothing from the cases."""

from contextlib import chdir
from pathlib import Path

from benchmarks.measuring import Cost, command, python, row, table
from benchmarks.samples import SAMPLES, Sample, fitted, print_inputs, scratch

# A row's name and its arguments in a sample's folder. A row may read what an earlier one wrote.
ON_BOTH = {
    "`inspect`": "inspect capture -o sheet.png",
    "`reconstruct`": "reconstruct me.nsf capture -o seen.npz",
    "`evaluate`": "evaluate seen.npz capture/truth.npz",
    "`animate` to `.glb`": "animate me.nsf motion.npz -o out.glb",
    "`animate` to `.npz`": "animate me.nsf motion.npz -o out.npz",
    "`animate` to `.bvh`": "animate me.nsf motion.npz -o out.bvh",
    "`animate --face`, two clips": "animate me.nsf motion.npz out.bvh -o out.glb --face face.csv --bones unreal",
    "`export` to `.vrm`": "export me.nsf -o out.vrm",
    "`export` to `.glb`": "export me.nsf -o out.glb",
    "`export` to `.obj`": "export me.nsf -o out.obj",
    "`export` to `.ply`": "export me.nsf -o out.ply",
    "`export --mesh game`": "export me.nsf -o out.glb --mesh game",
    "`export --triangles 8000`": "export me.nsf -o out.glb --triangles 8000",
    "`export --mesh body`": "export me.nsf -o out.glb --mesh body",
    "`simulate` the capture again": "simulate capture/truth.npz -o filmed --up camera --width {0} --height {1}",
    "`nrsfm` from tracks": "nrsfm tracks.npy -o out.npz",
    "`train --preset draft`, one capture": "train capture -o shared.safetensors --preset draft",
}
# Writes as many bytes as a file has, as safely as the commands do.
COPY = (
    "import os, shutil; shutil.copyfileobj(open('out.npz', 'rb'), file := open('copy', 'wb'), 1 << 22); os.fsync(file)"
)


def run(cases: Path) -> None:
    print("Wall time (CPU time) and peak memory. Left out for their length: the paper preset, the published schedules,")
    print("`demo` without `--quick`, which is the large `fit` and a render, and `nrsfm` from video (see `video`).")
    print_inputs()
    fits = [fitted(sample) for sample in SAMPLES]
    table("Command", "Small", "Large")
    row('Baseline: `python -c ""`', python("-c", ""), "")
    row('Baseline: `python -c "import torch"`', python("-c", "import torch"), "")
    row("`--help`", command("--help"), "")
    row("`serve`, started and ended", command("serve"), "")
    row("`fit`", *fits)
    for name, arguments in ON_BOTH.items():
        row(name, *(_in_folder(sample, "-m", "nsf", *arguments.format(*sample.size).split()) for sample in SAMPLES))
        if name == "`animate` to `.npz`":
            row("Baseline: copying that file", *(_in_folder(sample, "-c", COPY) for sample in SAMPLES))
            for path in [*scratch().glob("*/out.npz"), *scratch().glob("*/copy")]:
                path.unlink()
    row("`demo --quick --no-blender`", command("demo", "--quick", "--no-blender", "-o", scratch() / "demo"), "")


def _in_folder(sample: Sample, *arguments: str) -> Cost:
    with chdir(scratch() / sample.name):
        return python(*arguments)
