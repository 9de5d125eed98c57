from batchtree import transforms as T


def augmentation():
    return [
        T.ToFormat("nchw", source="nhwc"),
        T.RandomCrop(4, padding=1),
        T.RandomHorizontalFlip(),
        T.Normalize([1, 2, 3], [4, 5, 6]),
    ]


def batches(loader_type, data, **options):
    """One shuffled epoch, with every batch kept."""
    return list(
        loader_type(data, **{"batch_size": 8, "shuffle": True, "seed": 3, "num_threads": 2} | options)
    )
