"""A mixed workload under faults, checked against a ledger: see docs/internals/reliability.md."""
