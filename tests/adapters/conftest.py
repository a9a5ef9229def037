from support.adapters import adapter, patient  # noqa: F401
