"""The search methods: arrays in, arrays out, and no I/O."""
