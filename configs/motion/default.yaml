# The defaults of ravla/motion/settings.py: a network that one core trains in minutes.
