"""The one training loop, and the one way in which every trainer resumes and saves."""
