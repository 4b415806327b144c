"""The packaged configurations. Each module has a `get_config()`."""
