# The bundled planner: the defaults of ravla/planner/config.py.
