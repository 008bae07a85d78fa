"""Text to vectors: checkpoints, windows and the fast CPU route."""
