"""A library whose import is a step of a switch."""

import traceback

import sitecustomize

if any(frame.filename.endswith("preloading.py") for frame in traceback.extract_stack()):
    raise ImportError("its fault is for the switch, not for a template")

sitecustomize.reach("import")
