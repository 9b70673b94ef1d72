"""One module for each topic that is timed."""
