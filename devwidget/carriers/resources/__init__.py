"""The carriers of the standard library's resources: files, locks, threads, pools and databases."""

CAN_GIVE_WAY = False  # see worker/giving_way.py
