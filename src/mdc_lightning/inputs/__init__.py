"""What a model takes from a row: one file for each kind of input, the roles of columns, and the photo cache."""
