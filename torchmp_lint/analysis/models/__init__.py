"""What libraries do. A model registers itself with the core, so a new file here needs no other change."""

import importlib
import pkgutil
from functools import cache


@cache
def load_models() -> None:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
