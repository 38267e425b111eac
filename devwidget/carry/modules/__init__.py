"""Modules: the user's own, and what cells have changed in libraries."""

CAN_GIVE_WAY = True  # see worker/giving_way.py
