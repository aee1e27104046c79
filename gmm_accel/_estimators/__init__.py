"""The estimators, and the functions that fit many of them."""
