"""Action experts in use, behind the interface in `base.py`."""
