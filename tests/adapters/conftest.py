from support.adapters import adapter  # noqa: F401
