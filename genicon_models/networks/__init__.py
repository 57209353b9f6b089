"""The networks that `train.network` chooses among."""
