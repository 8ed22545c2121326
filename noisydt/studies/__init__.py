"""Studies chain the three stages over a grid, and compare each cell with its control."""
