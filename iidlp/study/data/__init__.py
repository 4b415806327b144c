"""From a spec and the user's tables to encoded answers."""
