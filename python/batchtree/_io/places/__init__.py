"""Files wherever they lie. A format that is written against `File` reads local and remote ones alike."""

from batchtree._io.places.files import File, Folder
from batchtree._io.places.store import Store
from batchtree._io.places.threads import map_concurrently
from batchtree._io.places.urls import is_url

__all__ = ["File", "Folder", "Store", "is_url", "map_concurrently"]
