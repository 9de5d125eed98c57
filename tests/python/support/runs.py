import os


def examples(count):
    """All of a property's cases when LONG_TESTS is set, as in CI, and otherwise a fifth of them."""
    return count if os.environ.get("LONG_TESTS") else max(count // 5, 1)
