"""Comparisons of forecasters and assessments of generators, each with its controls and its verdict."""
