"""The ledger on a Citus cluster. See `scripts/prove citus --help`."""
