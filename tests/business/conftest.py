from support.stores import postgres_server, postgres_url, run_id, store  # noqa: F401
