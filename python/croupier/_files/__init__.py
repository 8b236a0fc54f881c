"""Reading files as the libraries do, and noting which ones a result depends on."""
