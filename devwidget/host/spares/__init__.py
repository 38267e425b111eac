"""Spare workers, which start while the notebook is idle so that the next switch is quick."""
