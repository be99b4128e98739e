"""Low-rank adapters, and evaluation."""

from samediff.facade.base import GraphFacade


class Adapting(GraphFacade):
    pass
