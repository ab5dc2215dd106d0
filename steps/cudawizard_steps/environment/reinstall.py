"""The command that makes a damaged toolkit whole."""

import shlex

from cudawizard_steps.model.layout import ACTIVE_LINK
from cudawizard_steps.model.machine import Toolkit

NEW_NVCC = f"{ACTIVE_LINK}/bin/nvcc"


def is_packaged(toolkit: Toolkit) -> bool:
    """Any other cannot be mended: the command installs another toolkit, and builds must then use `NEW_NVCC`."""
    return toolkit.origin in ("nvidia", "distro", "conda")


def reinstall_command(toolkit: Toolkit, part: str) -> str:
    """`part` is the stem of NVIDIA's package, such as `cuda-cudart-dev`."""
    if toolkit.origin == "nvidia":
        return f"sudo apt install --reinstall {part}-{toolkit.release.replace('.', '-')}"
    if toolkit.origin == "distro":
        return "sudo apt install --reinstall nvidia-cuda-toolkit nvidia-cuda-dev"
    if toolkit.origin == "conda":
        return f"conda install -p {shlex.quote(toolkit.path)} {part} cuda-cudart-static"
    # Without --source, the damaged toolkit would count as installed.
    return f"cudawizard install{f' --cuda {toolkit.release}' if toolkit.version else ''} --source nvidia"
