"""The one set of file readers behind indexing, training and evaluation."""
