"""The snapshot: its format, its writer and its reader."""

CAN_GIVE_WAY = True  # see worker/giving_way.py
