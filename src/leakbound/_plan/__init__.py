"""Plans: a whole product's releases in one TOML or JSON file. docs/plans.md has the format."""

# Loading the models lets plans name them.
import leakbound.posterior  # noqa: F401
