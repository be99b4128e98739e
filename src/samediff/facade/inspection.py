"""Profiling, debugging and drawing."""

from samediff.facade.base import GraphFacade


class Inspection(GraphFacade):
    pass
