"""Capacities of attackers who make the guess of best mean payoff."""
