"""Parameter servers: named flat vectors, cut into shards and updated where they lie.

Internal, but for the names in docs/python.md.
"""
