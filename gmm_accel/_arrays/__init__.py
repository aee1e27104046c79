"""Where arrays live, how they are checked, and what the array API standard lacks."""
