"""Builds what a release would publish."""

import subprocess
import sys
from pathlib import Path

from tests.support.downloads import wheel_tree

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


def build_release(folder):
    """The sdist, and the wheel that is built from it."""
    backend = {"PYTHONPATH": str(wheel_tree("build-backend", *PROJECT["build-system"]["requires"]))}

    def build(target, source):
        command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder]
        subprocess.run(command, cwd=source, env=backend, check=True, capture_output=True)

    build("sdist", CHECKOUT)
    (sdist,) = folder.glob("*.tar.gz")
    subprocess.run(["tar", "--extract", "--file", sdist, "--directory", folder], check=True)
    build("wheel", folder / sdist.name.removesuffix(".tar.gz"))
    folder.chmod(0o755)
    return folder
