"""Where arrays live and the kernels that move them. Calling this package, `gp.devices()`, lists the devices."""

import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    def __call__(self) -> list[Any]:
        from gpupipe.devices.listing import list_devices

        return list_devices()


sys.modules[__name__].__class__ = _CallablePackage
