"""Numbers, labels and columns as people hold them."""
