"""What follows from a mixture's parameters alone: quantiles, modes, integrals and distances."""
