"""Fitting a spec's model, predicting from the fit, and saving it."""
