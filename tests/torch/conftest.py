from package_fixtures import server, surroundings  # noqa: F401
