"""Pages that need no other file, no script and no network.

The Jinja templates are modules, because Flower's app bundle drops HTML files.
"""

from base64 import b64encode
from importlib import import_module
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

_environment = Environment(
    loader=FunctionLoader(lambda name: import_module(f"{__name__}.{name}").TEMPLATE),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters["png"] = lambda data: f"data:image/png;base64,{b64encode(data).decode()}"


def render(template: str, /, **values: Any) -> str:
    return _environment.get_template(template).render(values)
