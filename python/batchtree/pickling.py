"""What pickles name beside the rest of the public API. A program has no need to call these."""

from batchtree._arrays.non_tensor import restore_non_tensor
from batchtree._arrays.pickling import restore_tensor
from batchtree._arrays.ragged import restore_ragged
from batchtree._arrays.samples import restore_sample
from batchtree._base.publishing import publish
from batchtree._classes.dataclass import Batched
from batchtree._classes.tensorclass import restore_instance
from batchtree._datasets.array_dict import ArrayDict
from batchtree._dict.keys import Keys
from batchtree._dict.pickling import restore_dict
from batchtree._dict.reductions import Extremes
from batchtree._loader.finishing import Finish, PortableCollate
from batchtree._loader.sampler import BatchSampler, EpochBatches, EpochSampler
from batchtree._trees.collation import collate, unchanged
from batchtree._trees.pytrees import DictLayout, Static

__all__ = [
    "ArrayDict",
    "BatchSampler",
    "Batched",
    "DictLayout",
    "EpochBatches",
    "EpochSampler",
    "Extremes",
    "Finish",
    "Keys",
    "PortableCollate",
    "Static",
    "collate",
    "restore_dict",
    "restore_instance",
    "restore_non_tensor",
    "restore_ragged",
    "restore_sample",
    "restore_tensor",
    "unchanged",
]

publish(__name__)
