"""Runs the cells, and reports them. Start it with bench/run."""
