"""Ops with the names and meanings of torchvision's v2 transforms.

In a loader, neighbouring ops run as one fused kernel and each row has its own random draws. A field's format
says where its channels, height and width are. Without one, height and width are last, and a batch's channels
are axis 1 at rank 2 and axis -3 from rank 4.

Random ops of one kind that are given the same `stream` name make the same draws, whatever their fields.
"""

from batchtree._adapters.vision_steps import from_torchvision
from batchtree._base.publishing import publish
from batchtree._transforms import augmenting as _augmenting
from batchtree._transforms import color as _color
from batchtree._transforms import composing as _composing
from batchtree._transforms import conversions as _conversions
from batchtree._transforms import decoding as _decoding
from batchtree._transforms import functions as _functions
from batchtree._transforms import geometry as _geometry
from batchtree._transforms import mixing as _mixing
from batchtree._transforms import padding as _padding
from batchtree._transforms import spatial as _spatial
from batchtree._transforms import values as _values
from batchtree._transforms.augmenting import *
from batchtree._transforms.color import *
from batchtree._transforms.composing import *
from batchtree._transforms.conversions import *
from batchtree._transforms.decoding import *
from batchtree._transforms.functions import *
from batchtree._transforms.geometry import *
from batchtree._transforms.mixing import *
from batchtree._transforms.padding import *
from batchtree._transforms.spatial import *
from batchtree._transforms.steps import Transform
from batchtree._transforms.values import *

__all__ = ["Transform", "from_torchvision"]
__all__ += _augmenting.__all__
__all__ += _color.__all__
__all__ += _composing.__all__
__all__ += _conversions.__all__
__all__ += _decoding.__all__
__all__ += _functions.__all__
__all__ += _geometry.__all__
__all__ += _mixing.__all__
__all__ += _padding.__all__
__all__ += _spatial.__all__
__all__ += _values.__all__

publish(__name__)
