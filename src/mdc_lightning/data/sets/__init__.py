"""The data sets of the IMAM paper."""
