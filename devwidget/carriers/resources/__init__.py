"""Handing over the standard library's resources: files, locks, pools and databases."""

CAN_GIVE_WAY = False  # see worker/giving_way.py
