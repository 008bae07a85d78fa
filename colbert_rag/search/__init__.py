"""Arrays to ranked rows: the codebook, compression, candidates and MaxSim."""
