"""Sequential Bayesian experimental design for contextual choice models, in JAX.

`__init__.pyi` lists the exports. Each is imported on first use, so a command loads what it needs.
"""

import lazy_loader

from iidlp.base.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
