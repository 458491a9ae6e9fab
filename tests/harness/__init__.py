"""Real Cubegate processes and the Star Schema Benchmark, for the client tests and the benchmark."""
