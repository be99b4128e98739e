"""Data parallelism: rewrites a program for a whole batch into one for a worker's shard."""
