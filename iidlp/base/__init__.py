"""What every layer shares: type aliases, pytree helpers, blocking and status codes."""
