"""Plans: a whole product's releases in one TOML or JSON file. See docs/plans.md."""

# Loading the models lets plans name them.
import leakbound.posterior  # noqa: F401
