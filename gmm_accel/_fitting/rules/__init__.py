"""A rule is a whole M step: the family's, with any prior, floor or online averaging."""
