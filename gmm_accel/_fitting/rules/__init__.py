"""A rule says how one kind of fit updates: a family, with any of a prior, a floor and a blend."""
