"""Guards the promises to each release: its data still opens, and its programs still work."""
