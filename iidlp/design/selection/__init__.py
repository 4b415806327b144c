"""Rules that pick candidates from their scores."""
