"""The supremum of leakage over gain functions, under Kolmogorov-Nagumo means."""
