"""Moving the user's own modules, and what cells have changed in libraries' modules."""

CAN_GIVE_WAY = True  # see worker/giving_way.py
