"""A snapshot on disk, for any later kernel: a save, or a checkpoint."""

CAN_GIVE_WAY = True  # see worker/giving_way.py
