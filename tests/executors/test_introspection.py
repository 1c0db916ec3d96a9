"""What is read from a user's code."""

from hone_ray.introspection import imported


def test_a_star_import_names_its_module():
    assert imported(compile("from shapes.flat import *\nfrom os import path", "", "exec")) == {
        "shapes",
        "flat",
        "os",
        "path",
    }
