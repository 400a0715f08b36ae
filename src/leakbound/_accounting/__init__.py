"""How much a mechanism can leak, and which parameter is just enough."""
