"""One path from scores to money: scores → target weights → orders → fills."""
