"""What training minimises. Each module here is a value of `train.objective`, and defines `players(model, plan)`."""

import pkgutil

# Found without importing them, so that a config is checked without waiting for torch.
NAMES = tuple(module.name for module in pkgutil.iter_modules(__path__))
