"""Dual-domain networks, and the bridge between operators and torch."""

import lazy_loader

# The public names are in __init__.pyi. They load on first use, so `opkit --help` stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
