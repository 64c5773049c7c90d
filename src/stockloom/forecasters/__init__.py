"""Models that rank stocks: their backbones and recipes, fitting, scoring and orders."""
