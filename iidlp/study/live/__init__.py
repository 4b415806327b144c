"""A live adaptive study, kept in one SQLite file."""
