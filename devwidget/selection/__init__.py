"""From what the user asks for to a checked device. Never imports a framework."""
