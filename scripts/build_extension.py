"""Build the zip that Blender installs: the add-on, its manifest and the backend's wheel.

python scripts/build_extension.py [-o dist/blender_nsf.zip]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

ROOT = Path(__file__).resolve().parent.parent
LEFT_OUT = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")


def build_wheel(folder: Path) -> None:
    """From a copy, because setuptools builds in the source tree and keeps files that were since deleted."""
    with tempfile.TemporaryDirectory() as source:
        shutil.copytree(ROOT / "backend", Path(source, "backend"), ignore=LEFT_OUT)
        for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
            shutil.copy(ROOT / name, source)
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, source], check=True)


def build(output: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        staging = Path(shutil.copytree(ROOT / "blender_nsf", Path(temporary, "extension"), ignore=LEFT_OUT))
        for name in ("blender_manifest.toml", "LICENSE", "NOTICE"):
            shutil.copy(ROOT / name, staging)
        build_wheel(staging / "wheels")
        for wheel in tomllib.loads((ROOT / "blender_manifest.toml").read_text("utf-8"))["wheels"]:
            if not (staging / wheel).is_file():
                sys.exit(
                    f"blender_manifest.toml: names {wheel}, which was not built. Give it pyproject.toml's version."
                )
        with ZipFile(Path(temporary, "extension.zip"), "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
            for path in sorted(filter(Path.is_file, staging.rglob("*"))):
                archive.write(path, path.relative_to(staging))
        output.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(Path(temporary, "extension.zip"), output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the zip that Blender installs.")
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist" / "blender_nsf.zip")
    target = parser.parse_args().output
    build(target)
    print(target)
