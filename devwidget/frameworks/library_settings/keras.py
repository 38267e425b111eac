"""The setting that Keras reads once."""

import sys

from ...core import values
from ...core.setting import Setting

# This module outlives a failed import of Keras, so that a second import tries the same backend.
KERAS_CONFIG = "keras.src.backend.config"
KERAS_BACKEND = Setting(
    "KERAS_BACKEND",
    ("keras:import",),
    values.NAMES,
    read_in_python_by="Keras",
    in_force=lambda: getattr(sys.modules.get(KERAS_CONFIG), "_BACKEND", None),
)
