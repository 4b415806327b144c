"""Networks from contexts to parameters, as the user gives them."""
