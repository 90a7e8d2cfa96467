"""Classify battery sensors' windows from a few bytes of sign bits.

`__init__.pyi` lists the public names. Each is imported when it is first used, so a gateway loads no training library.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("set")  # `from bitfleet import *` must not hide the built-in
