"""Power cuts under a server with fsync on, checked against what it had acknowledged."""
