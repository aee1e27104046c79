"""The rows of a fit: their sources, their validation, and what is known of their columns."""
