from support.postgres import any_postgres_url, location, postgres_server, postgres_url  # noqa: F401
