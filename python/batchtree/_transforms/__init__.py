"""What the ops of `batchtree.transforms` are built on."""
