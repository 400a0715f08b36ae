"""Two-sided numbers, outward rounding and root finding."""
