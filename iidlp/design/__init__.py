"""Design methods, and the one loop that runs them: `propose`, then `observe`."""
