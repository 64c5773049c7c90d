"""Loading and saving without the libraries' progress bars, which are switched back on for the caller afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars


@contextmanager
def quietly(logging: ModuleType) -> Iterator[None]:
    """`logging` is `diffusers.utils.logging` or `transformers.utils.logging`."""
    had_bars = logging.is_progress_bar_enabled()
    hub_had_bars = not are_progress_bars_disabled()
    verbosity = logging.get_verbosity()
    if had_bars:
        logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
        if are_progress_bars_disabled() == hub_had_bars:  # transformers switches the Hub's bars with its own
            (enable_progress_bars if hub_had_bars else disable_progress_bars)()
