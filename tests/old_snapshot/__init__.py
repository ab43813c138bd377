"""A fixed rate of everyday jobs before, under and after an old snapshot."""
