"""The learners that train a network's weights, which the paper's methods use."""
