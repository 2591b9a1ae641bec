"""One module for each workload. It has:

TITLE               one line for the table
GOAL                the ratio to the fastest peer that gpupipe aims for
prepare(folder)     writes the seeded input, once for all contenders
CONTENDERS          {name: build}. `build(folder)` does the set-up and returns a function that starts one pass and
                    returns its batches. Names that begin with "gpupipe" are ours; that name alone is compared.
summarize(batches)  {"items": count, ...}: numbers that do not depend on order, to check agreement
TOLERANCE           optional: how far, relatively, those numbers may differ (1e-6)
"""

import importlib
import pkgutil
from types import ModuleType


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def named(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def tolerance(name: str) -> float:
    return getattr(named(name), "TOLERANCE", 1e-6)
