"""A class's annotations, which since Python 3.14 are no longer in its `__dict__`."""

from __future__ import annotations

import sys
from typing import Any

if sys.version_info >= (3, 14):
    import annotationlib

    def own_annotations(cls: type) -> dict[str, Any]:
        """Gives the class's annotations without those of its bases.

        A name that is not defined yet is no error.
        """
        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)

else:

    def own_annotations(cls: type) -> dict[str, Any]:
        """Gives the class's annotations without those of its bases."""
        found = vars(cls).get("__annotations__")
        return found if isinstance(found, dict) else {}
