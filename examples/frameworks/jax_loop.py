"""A JAX loop, with no torch. For several processes, run each as `jax_loop.py ADDRESS WORLD RANK`."""

import sys

import jax
from jax import numpy as jnp
from table import BATCH_SIZE, COLUMNS, log_batch, log_ratios, make_table

import batchtree as bt

if len(sys.argv) > 1:
    jax.distributed.initialize(
        sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), cluster_detection_method="deactivate"
    )
rank, world = jax.process_index(), jax.process_count()
rows = jax.NamedSharding(
    jax.make_mesh((jax.device_count(),), ("rows",), (jax.sharding.AxisType.Auto,)),
    jax.P("rows"),  # type: ignore[no-untyped-call]
)


@jax.jit
def step(weights: jax.Array, features: jax.Array, target: jax.Array) -> jax.Array:
    gradient: jax.Array = jax.grad(lambda w: jnp.mean((features @ w - target) ** 2))(weights)
    return weights - 0.1 * gradient


loader = bt.DataLoader(
    make_table(),
    BATCH_SIZE,
    shuffle=True,
    seed=0,
    batch_transform=log_ratios,
    shard=(rank, world),
    framework="jax",
)
weights = jnp.zeros((COLUMNS, 1))
for epoch in range(2):
    for batch in loader:
        log_batch("shard", epoch, rank, batch)
        features, target = (jax.make_array_from_process_local_data(rows, field) for field in batch[:2])  # type: ignore[no-untyped-call]
        weights = step(weights, features, target).block_until_ready()
