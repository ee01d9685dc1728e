"""The built-in backbones. `table.py` names them."""
