"""Build the zip that Blender installs: the add-on, its manifest and the backend's wheel.

python scripts/build_extension.py [-o dist/blender_nsf.zip]
"""

import argparse
import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

ROOT = Path(__file__).resolve().parent.parent
LEFT_OUT = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")


def build_wheel(folder: Path) -> Path:
    """From a copy, because setuptools builds in the source tree and keeps files that were since deleted.

    The version ends in a digest of the sources: Blender and pip both keep an installed wheel of the same version.
    """
    with tempfile.TemporaryDirectory() as source:
        shutil.copytree(ROOT / "backend", Path(source, "backend"), ignore=LEFT_OUT)
        for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
            shutil.copy(ROOT / name, source)
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in files_in(Path(source)))).hexdigest()
        Path(source, "setup.cfg").write_text(f"[egg_info]\ntag_build = +h{digest[:10]}\n")
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, source], check=True)
    return next(folder.glob("*.whl"))


def files_in(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))


def build(output: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        staging = Path(shutil.copytree(ROOT / "blender_nsf", Path(temporary, "extension"), ignore=LEFT_OUT))
        for name in ("LICENSE", "NOTICE"):
            shutil.copy(ROOT / name, staging)
        wheels = f'wheels = ["./wheels/{build_wheel(staging / "wheels").name}"]'
        manifest = (ROOT / "blender_manifest.toml").read_text("utf-8").replace("wheels = []", wheels)
        (staging / "blender_manifest.toml").write_text(manifest, "utf-8")
        with ZipFile(Path(temporary, "extension.zip"), "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
            for path in files_in(staging):
                archive.write(path, path.relative_to(staging))
        output.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(Path(temporary, "extension.zip"), output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build the zip that Blender installs.")
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist" / "blender_nsf.zip")
    target = parser.parse_args().output
    build(target)
    print(target)
