"""What is wrong with an environment, from its files alone."""
