"""The experiments of the paper's section 5, rerun beside its figures and the exact answers."""
