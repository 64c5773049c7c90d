"""The diffusion editor of factor windows: its parts, its pipeline and its training."""
