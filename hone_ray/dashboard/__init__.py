"""A page in the browser that follows a run."""

from hone_ray.dashboard.launch import Dashboard, serve

__all__ = ["Dashboard", "serve"]
