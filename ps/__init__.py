"""Parameter servers: named flat vectors, cut into shards and updated where they lie."""
