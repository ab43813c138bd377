"""A mixed workload under faults, checked against a ledger: see docs/reliability.md."""
