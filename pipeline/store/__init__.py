"""The Zarr layout, its integrity, and shards as pairs for training and scoring."""
