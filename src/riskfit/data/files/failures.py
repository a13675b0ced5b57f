"""The errors of each format's library, as one that names the file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from riskfit.errors import RiskfitError


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Around the code that reads the file `name`."""
    try:
        yield
    except (RiskfitError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except FileNotFoundError:
        raise RiskfitError(f"There is no file {name}.") from None
    except MemoryError:
        raise RiskfitError(f"Cannot read {name}: it is damaged, or too large for the memory. Try --stream.") from None
    except UnicodeDecodeError as error:
        shown = bytes(error.object[max(error.start - 12, 0) : error.end + 12])
        raise RiskfitError(
            f"{name} is not {error.encoding.replace('charmap', 'cp1252')} throughout: it has {shown!r}. "
            "Name the right encoding with --encoding, such as cp1252, cp850 or cp1251."
        ) from None
    except BaseException as error:  # a panic in a Rust library is not an Exception
        cause = (getattr(error, "strerror", None) or str(error).strip() or type(error).__name__).splitlines()[0]
        raise RiskfitError(
            f"Cannot read {name}: {cause[:200].rstrip('.')}. Check that it is whole, and is a CSV, Excel, Parquet, "
            "Feather, Stata, SPSS, SAS or R file."
        ) from None
