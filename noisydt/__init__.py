"""The command line, which chains the three stages."""
