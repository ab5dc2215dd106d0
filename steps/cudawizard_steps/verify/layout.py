"""Where a toolkit keeps its files, in NVIDIA's, conda's, the wheels' and Debian's layouts."""

import glob
import posixpath
from collections.abc import Mapping

from cudawizard_steps.environment.reinstall import NEW_NVCC, is_packaged, reinstall_command
from cudawizard_steps.environment.xla import DATA_DIR_FLAG, LIBDEVICE_FILE, XLA_ROOTS, xla_data_dir
from cudawizard_steps.host.base import Host
from cudawizard_steps.model.machine import Toolkit
from cudawizard_steps.model.verification import Check
from cudawizard_steps.verify.rung import Rung

LIBDEVICE = Rung("libdevice", "libdevice")

_BITCODE_MARKS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")  # Bare and wrapped.


def find_library(host: Host, toolkit: Toolkit, name: str) -> str | None:
    root = glob.escape(toolkit.path)
    folders = [f"{root}/lib64", f"{root}/lib", f"{root}/targets/*/lib"]
    if toolkit.origin == "distro":
        folders.append("/usr/lib/*-linux-gnu")
    return next((path for folder in folders for path in host.glob(f"{folder}/{name}")), None)


def is_another_copy(host: Host, loaded: str | None, own: str | None) -> bool:
    """Toolkits of one major give their libraries the same names, so the loader may have taken another's."""
    return bool(loaded and own and posixpath.dirname(host.resolve(loaded)) != posixpath.dirname(host.resolve(own)))


def other_copy_check(host: Host, rung: Rung, usual: str | None, tested: str | None, own: str) -> Check:
    """`tested` is what was loaded with the folder of `own` put first."""
    if is_another_copy(host, tested, own):
        step = "Look for it in LD_PRELOAD, and for an rpath in NVCC_PREPEND_FLAGS."
        return rung.end("failed", f"The loader takes {tested} in place of {own}, whatever its path holds.", step)
    return rung.end(
        "warned", f"{tested} works, but programs load {usual or 'another copy, which fails'}.", loader_path_step(own)
    )


def loader_path_step(library: str) -> str:
    folder = posixpath.dirname(library)
    return f"Put {folder} first in LD_LIBRARY_PATH, or in /etc/ld.so.conf.d and run `sudo ldconfig`."


def reinstall_step(toolkit: Toolkit, part: str) -> str:
    command = reinstall_command(toolkit, part)
    if is_packaged(toolkit):
        return f"Run `{command}`."
    return f"Reinstall {part} in {toolkit.path}. Or get a whole toolkit with `{command}`, and build with {NEW_NVCC}."


def libdevice_check(host: Host, toolkit: Toolkit, environ: Mapping[str, str]) -> Check:
    own = f"{toolkit.path}/{LIBDEVICE_FILE}"
    if not _is_bitcode(host, own):
        problem = "is damaged" if host.exists(own) else "is missing"
        part = "libnvvm" if toolkit.release.startswith("13.") else "cuda-nvcc"
        return LIBDEVICE.end("failed", f"{own} {problem}.", reinstall_step(toolkit, part))

    roots = list(filter(None, (xla_data_dir(environ), *XLA_ROOTS)))
    found = next((root for root in roots if _is_bitcode(host, f"{root}/{LIBDEVICE_FILE}")), None)
    if found and host.resolve(f"{found}/{LIBDEVICE_FILE}") == host.resolve(own):
        return LIBDEVICE.end("passed", f"XLA finds it in {found}")
    if found:
        return LIBDEVICE.end("passed", f"Present; XLA takes the copy in {found}")
    step = f"For JAX, TensorFlow or EXLA, set `XLA_FLAGS={DATA_DIR_FLAG}{toolkit.path}`."
    return LIBDEVICE.end("warned", f"It is in {toolkit.path}, but XLA looks in {', '.join(roots)}.", step)


def _is_bitcode(host: Host, path: str) -> bool:
    return (host.read_bytes(path) or b"").startswith(_BITCODE_MARKS)
