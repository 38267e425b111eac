"""A library whose import is a step of a switch."""

import sitecustomize

sitecustomize.reach("import")
