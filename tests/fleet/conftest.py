from support.postgres import location, postgres_server, postgres_url  # noqa: F401
