"""Reading and writing tables, in every format. Every cell is text, and an empty one is ``""``."""
