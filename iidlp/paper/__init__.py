"""Zhou and Yu (AAAI-25): their methods, recipes, bound, settings and evaluator."""
