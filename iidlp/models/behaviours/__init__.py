"""Ready behaviours: logit choice, posted prices, discounting, lotteries and lapses."""
