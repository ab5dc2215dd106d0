"""Where XLA looks for libdevice."""

import re
from collections.abc import Mapping

from cudawizard_steps.model.layout import ACTIVE_LINK

LIBDEVICE_FILE = "nvvm/libdevice/libdevice.10.bc"
XLA_ROOTS = (ACTIVE_LINK, "/opt/cuda")
DATA_DIR_FLAG = "--xla_gpu_cuda_data_dir="


def xla_data_dir(variables: Mapping[str, str]) -> str | None:
    named = re.findall(rf"""{DATA_DIR_FLAG}(?:"([^"]*)"|'([^']*)'|(\S+))""", variables.get("XLA_FLAGS", ""))
    return "".join(named[-1]) if named else None
