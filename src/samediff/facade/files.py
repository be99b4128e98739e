"""Saving."""

from samediff.facade.base import GraphFacade


class Files(GraphFacade):
    pass
