"""From an observation to actions: `session.py` has the step, and `methods.py` the table of methods."""
