"""A budget in a file, which outlives the process. docs/ledger.md has the rules and the format."""
