"""What TAMS's paths need beyond FastAPI's own routing."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import APIRouter
from starlette.convertors import PathConvertor, register_url_convertor

Handler = TypeVar("Handler", bound=Callable[..., Any])


class _Text(PathConvertor):
    """A tag's name or an object's id, which may hold any character."""

    regex = "(?s:.+)"


register_url_convertor("text", _Text())


class Router(APIRouter):
    def read(self, path: str, **options: Any) -> Callable[[Handler], Handler]:
        """GET, and the HEAD form that TAMS gives every GET. The server leaves out the body."""
        return lambda handler: self.head(path, **options)(self.get(path, **options)(handler))
