"""Training over a data set."""

from samediff.facade.base import GraphFacade


class Fitting(GraphFacade):
    pass
