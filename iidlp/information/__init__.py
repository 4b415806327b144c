"""Expected information gain, g and the bound of Eq. (10), from draws of hidden parameters."""
