"""The carriers of the shell, of what a front end has set up in it, and of widgets."""
