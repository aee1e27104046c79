"""What the torch layer is made of."""
