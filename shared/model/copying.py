"""Offers `replace`, which copies a dataclass or a msgspec Struct with some fields changed.

Stored records are Structs, so that a field can keep its stored name through an alias. Only
`copy.replace` handles both kinds, and only `dataclasses.replace` has its arguments type-checked.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dataclasses import replace
else:
    from copy import replace

__all__ = ["replace"]
