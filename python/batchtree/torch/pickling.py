"""What pickles name beside the rest of `batchtree.torch`. A program has no need to call these."""

from batchtree._base.publishing import publish
from batchtree.torch._classes import DistributedEpochSampler, RandomEpochSampler, SequentialEpochSampler

__all__ = ["DistributedEpochSampler", "RandomEpochSampler", "SequentialEpochSampler"]

publish(__name__)
