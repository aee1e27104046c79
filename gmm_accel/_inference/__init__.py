"""What is reported after a fit: standard errors, a test of K, and clusters of components."""
