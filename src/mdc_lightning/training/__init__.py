"""Running one stage from its config, and a recipe's stages one after another."""
