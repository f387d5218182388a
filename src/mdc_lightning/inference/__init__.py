"""From rows to a table of answers, over any backend that gives scores."""
