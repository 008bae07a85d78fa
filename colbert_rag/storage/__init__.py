"""What is on disk: the catalog, array files and metadata filters."""
