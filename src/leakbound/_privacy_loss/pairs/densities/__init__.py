"""The pair of two continuous distributions whose densities are known in closed form."""
