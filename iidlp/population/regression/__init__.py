"""The default prior's functions of context, each with a prior over its coefficients."""
