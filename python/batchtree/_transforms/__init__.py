"""The ops of `batchtree.transforms` by family, and what they are built on."""
