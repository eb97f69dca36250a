"""The plugin contract, and the types that `Workspace` takes. Import from here, never from a submodule.

`__init__.pyi` lists the public names. They load on first use, because every command imports this package.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
