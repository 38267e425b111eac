"""`python -m devwidget`."""

import sys

from .cli import main

sys.exit(main())
