"""From what users bring to numeric matrices: frames, formulas, treatments and scaling."""

import lazy_loader

__getattr__, _, _ = lazy_loader.attach(__name__, ["blocks"])
