"""From a history to a posterior over network weights."""
