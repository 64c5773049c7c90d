"""`stockloom train editor`, for `accelerate launch`."""

from stockloom.cli import main

if __name__ == "__main__":
    main("train", "editor")
