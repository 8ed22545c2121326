"""Shards → stores, on Apache Beam; and the recorder of sample shards."""
